package sim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// intake is how a stream takes writes: its checks, its duplicate window and, if it is replicated, its proposals.
// It follows nats-server 2.15, and conformance_test.go holds it to that.
type intake struct {
	*stream
	rand       *rand.Rand
	storeDelay time.Duration
	onStore    func(*connector.Message)
	// hasRoom, unless it is nil, is an unreplicated stream's second check, after it has taken a message into a batch.
	hasRoom func(publish) bool

	ids map[string]knownID
	// proposals have passed the checks and are not stored yet. A change of leader starts a new term.
	proposals []publish
	term      int
	// batches are as the leader knows them, and followed as its peers do.
	batches, followed map[string]*batch
}

// knownID has no sequence while its message is only proposed.
type knownID struct {
	seq uint64
	at  time.Time
}

// publish is a message on its way in.
type publish struct {
	subject      string
	ref          ingest.Ref
	header, body []byte
	// inbox, unless it is nil, takes the replies.
	inbox func(ingest.Reply)
}

func (p publish) id() string { return header.Get(p.header, nats.MsgIdHdr) }

func (p publish) ack(ack jsapi.Ack) { p.reply(ingest.Reply{Ack: ack}) }
func (p publish) refuse(err error)  { p.reply(ingest.Reply{Err: err}) }

func (p publish) reply(reply ingest.Reply) {
	reply.Ref = p.ref
	if p.inbox != nil {
		p.inbox(reply)
	}
}

func refusal(code js.ErrorCode) error { return &jsapi.Error{Code: code, Description: "refused"} }

func newIntake(s *stream, r *rand.Rand) *intake {
	return &intake{stream: s, rand: r, ids: map[string]knownID{}, batches: map[string]*batch{}, followed: map[string]*batch{}}
}

func (in *intake) isReplicated() bool { return in.cfg.Replicas > 1 }

func (in *intake) take(p publish) {
	switch {
	case !in.hasLeader():
		p.refuse(nats.ErrNoResponders)
	case in.cfg.MaxMsgSize > 0 && len(p.header)+len(p.body) > int(in.cfg.MaxMsgSize):
		p.refuse(refusal(jsapi.MessageTooLarge))
	case p.ref.Op == ingest.Plain:
		in.takePlain(p)
	default:
		in.takeInBatch(p)
	}
}

func (in *intake) takePlain(p publish) {
	earlier, isDuplicate := in.duplicate(p)
	err := in.checkPrecondition(p)
	switch {
	case err != nil && (!isDuplicate || !in.isReplicated()):
		p.refuse(err)
	case isDuplicate && earlier == 0:
		p.refuse(refusal(jsapi.IDInFlight))
	case isDuplicate:
		p.ack(jsapi.Ack{Seq: earlier, Duplicate: true})
	default:
		in.propose(p)
	}
}

// duplicate gives the sequence of a message with p's id, which is 0 if that is only proposed.
func (in *intake) duplicate(p publish) (seq uint64, is bool) {
	known, is := in.ids[p.id()]
	return known.seq, is && in.clock.now.Sub(known.at) < in.cfg.Duplicates
}

func (in *intake) checkPrecondition(p publish) error {
	differs := func(name string, seq uint64) bool {
		expected := header.Get(p.header, name)
		return expected != "" && expected != strconv.FormatUint(seq, 10)
	}
	var subjectSeq uint64
	if m := in.last(p.subject); m != nil {
		subjectSeq = m.Position.Seq
	}
	inFlight := slices.ContainsFunc(in.proposals, func(other publish) bool { return other.subject == p.subject })
	switch {
	case differs(ingest.OfStream, in.lastSeq()+uint64(len(in.proposals))):
		return &jsapi.Error{Code: jsapi.WrongLastSequence, Description: fmt.Sprint("wrong last sequence: ", in.lastSeq()+uint64(len(in.proposals)))}
	case inFlight && header.Get(p.header, ingest.OfSubject) != "":
		return refusal(jsapi.WriteInFlight)
	case differs(ingest.OfSubject, subjectSeq):
		return refusal(jsapi.WrongLastSequence)
	}
	return nil
}

func (in *intake) propose(p publish) {
	if !in.isReplicated() {
		if in.hasRoom != nil && !in.hasRoom(p) {
			p.refuse(refusal(jsapi.AccountFull))
			return
		}
		in.store(p)
		return
	}
	if id := p.id(); id != "" {
		in.ids[id] = knownID{at: in.clock.now}
	}
	in.proposals = append(in.proposals, p)
	term := in.term
	in.clock.after(time.Duration(in.rand.Int64N(int64(in.storeDelay))), func() {
		if in.term == term {
			oldest := in.proposals[0]
			in.proposals = in.proposals[1:]
			in.store(oldest)
		}
	})
}

func (in *intake) store(p publish) {
	m := in.add(p.subject, p.header, p.body)
	if id := p.id(); id != "" {
		in.ids[id] = knownID{m.Position.Seq, m.Time}
	}
	if p.ref.Op != ingest.Plain {
		in.storedInBatch(p, m.Position.Seq)
	} else if in.hasLeader() {
		p.ack(jsapi.Ack{Seq: m.Position.Seq})
	}
	if in.onStore != nil {
		in.onStore(m)
	}
}

// changeLeader keeps the oldest proposals, which had reached the peers, and loses the rest.
func (in *intake) changeLeader(kept int, election time.Duration) {
	proposals := in.proposals
	in.proposals, in.batches = nil, map[string]*batch{}
	in.leaderlessUntil = in.clock.now.Add(election)
	in.term++
	for _, p := range proposals[:kept] {
		in.store(p)
	}
	maps.DeleteFunc(in.ids, func(_ string, known knownID) bool { return known.seq == 0 })

	term := in.term
	in.clock.after(election, func() {
		if in.term == term {
			in.reviveBatches()
		}
	})
}
