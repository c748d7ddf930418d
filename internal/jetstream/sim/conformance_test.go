package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// exchange is one step of a script: a publish, or a change of leader.
type exchange struct {
	ref      ingest.Ref
	headers  []string
	subject  string
	stepDown bool
}

func inBatch(name string, seq uint64, op ingest.Op, headers ...string) exchange {
	return exchange{ref: ingest.Ref{Batch: strings.Repeat(name, 7), AckEvery: 2, Seq: seq, Op: op}, headers: headers, subject: "in.a"}
}

func alone(subject string, headers ...string) exchange {
	return exchange{subject: subject, headers: headers}
}

func endOf(name string) exchange {
	return exchange{ref: ingest.EndRequest(strings.Repeat(name, 7)), subject: "in.a"}
}

func probe(id string) exchange {
	e := inBatch("p", 1, ingest.Commit, nats.MsgIdHdr, id, ingest.OfStream, strconv.Itoa(ingest.Impossible))
	e.ref.AckEvery, e.ref.Probes = 1, 1
	return e
}

const (
	id        = nats.MsgIdHdr
	ofStream  = ingest.OfStream
	ofSubject = ingest.OfSubject
	open      = ingest.Open
	more      = ingest.Append
)

var scripts = map[string][]exchange{
	"a batch is acked, pinged and ended": {
		inBatch("a", 1, open), inBatch("a", 2, more), inBatch("a", 3, more), inBatch("a", 3, ingest.Ping), inBatch("a", 4, ingest.End), inBatch("a", 4, more),
	},
	"a commit stores its message":                  {inBatch("a", 1, open), inBatch("a", 2, ingest.Commit), inBatch("b", 1, ingest.Commit)},
	"a gap ends a batch":                           {inBatch("a", 1, open), inBatch("a", 3, more), inBatch("a", 4, more)},
	"another writer ends a batch":                  {inBatch("a", 1, open), endOf("a"), inBatch("a", 2, more), endOf("a"), inBatch("a", 1, open)},
	"a batch that is not open yet cannot be ended": {endOf("a"), inBatch("a", 1, open), inBatch("a", 2, more)},
	"a second batch is acked at once":              {inBatch("a", 1, open), inBatch("b", 1, open), inBatch("b", 2, more), inBatch("b", 3, more)},
	"a failed precondition stops a batch": {
		alone("in.a"), inBatch("a", 1, open, ofStream, "0"), inBatch("a", 2, more), inBatch("b", 1, open, ofSubject, "0"),
		alone("aside"), inBatch("c", 1, open, ofSubject, "1"), inBatch("c", 2, more, ofStream, "1"), inBatch("c", 3, more),
	},
	"a duplicate is skipped, whatever its precondition": {
		alone("in.a", id, "x"), inBatch("a", 1, open, id, "x", ofStream, "0"), inBatch("a", 2, more, id, "x"),
		inBatch("a", 3, more, id, "y"), inBatch("a", 4, ingest.Commit, id, "y"),
	},
	"a batch of duplicates stores nothing": {alone("in.a", id, "x"), inBatch("a", 1, open, id, "x"), inBatch("a", 2, ingest.End), inBatch("b", 1, ingest.Commit, id, "x")},
	"a probe finds an id, or is refused":   {alone("in.a", id, "x"), probe("x"), probe("y"), alone("in.a", id, "y")},
	"plain publishes": {
		alone("in.a", id, "x", ofStream, "0"), alone("in.a", id, "x"), alone("in.a", id, "x", ofStream, "0"),
		alone("in.a", id, "y", ofSubject, "0"), alone("in.b", id, "y", ofSubject, "0"),
	},
}

var replicatedScripts = map[string][]exchange{
	"a new leader revives a batch that was ended": {inBatch("a", 1, open), endOf("a"), {stepDown: true}, inBatch("a", 2, more), inBatch("a", 1, ingest.Commit)},
	"a stored commit ends it for good":            {inBatch("a", 1, open), endOf("a"), inBatch("a", 1, ingest.Commit), {stepDown: true}, inBatch("a", 2, more)},
}

// The model gives the answers that a real server gives, and stores the same messages.
func TestModelAgreesWithServers(t *testing.T) {
	for _, replicated := range []bool{false, true} {
		t.Run(fmt.Sprint("replicated=", replicated), func(t *testing.T) {
			t.Parallel()
			if !replicated {
				compareAll(t, natstest.Server(t), scripts, replicated)
				return
			}
			site := natstest.Cluster(t, 3)
			compareAll(t, site, scripts, replicated)
			compareAll(t, site, replicatedScripts, replicated)
		})
	}
}

func compareAll(t *testing.T, site *natstest.Site, scripts map[string][]exchange, replicated bool) {
	for name, script := range scripts {
		scenario := Scenario{Replicated: replicated, Batches: true, Window: time.Minute}
		cfg := scenario.targetConfig()
		cfg.Name, cfg.Metadata = "TARGET_"+provenance.Digest(name), nil
		site.Stream(cfg)
		awaitLeader(t, site, cfg.Name)
		t.Run(name, func(t *testing.T) {
			clock := newClock()
			model := newIntake(newStream(&clock, cfg), rand.New(rand.NewPCG(1, 1)))
			model.storeDelay = time.Millisecond
			compare(t, site, model, script)
		})
		site.DeleteStream(cfg.Name)
	}
}

func compare(t *testing.T, site *natstest.Site, model *intake, script []exchange) {
	inbox := nats.NewInbox() + "."
	replies, err := site.Conn.SubscribeSync(inbox + ">")
	natstest.Must(t, err)
	defer func() { _ = replies.Unsubscribe() }()

	var want []string
	// The last step flushes out any answer that the model does not give.
	for step, e := range append(slices.Clone(script), alone("aside")) {
		want = nil
		if e.stepDown {
			model.changeLeader(0, time.Millisecond)
			site.StepDown(model.cfg.Name)
			awaitLeader(t, site, model.cfg.Name)
		} else {
			block, msg := e.message(inbox)
			model.take(publish{subject: e.subject, ref: e.ref, header: block, inbox: func(r ingest.Reply) { want = append(want, describe(r)) }})
			natstest.Must(t, site.Conn.PublishMsg(msg))
		}
		for len(model.clock.timers) > 0 {
			model.clock.step()
		}

		for _, wanted := range want {
			msg, err := replies.NextMsg(10 * time.Second)
			if err != nil {
				t.Fatalf("step %d: the model answers %q, and the server: %v", step, wanted, err)
			}
			var reply ingest.Reply
			reply.Ref, _ = ingest.ParseRef(strings.TrimPrefix(msg.Subject, inbox))
			reply.Ack, reply.Err = jsapi.DecodeAck(msg.Header.Get("Status"), msg.Data)
			if got := describe(reply); got != wanted {
				t.Fatalf("step %d: the model answers %q, and the server %q", step, want, got)
			}
		}
		natstest.Eventually(t, 10*time.Second, "the server to store what the model has", func() bool {
			return site.Info(model.cfg.Name).State.LastSeq == model.lastSeq()
		})
	}
}

// awaitLeader waits until a publish reaches the stream, with one that it refuses.
func awaitLeader(t *testing.T, site *natstest.Site, stream string) {
	natstest.Eventually(t, 10*time.Second, "the stream to answer", func() bool {
		_, err := site.Conn.RequestMsg(&nats.Msg{Subject: "aside", Header: nats.Header{nats.ExpectedStreamHdr: {"not-" + stream}}}, time.Second)
		return err == nil
	})
}

func (e exchange) message(inbox string) (block []byte, msg *nats.Msg) {
	msg = &nats.Msg{Subject: e.subject, Reply: string(e.ref.Append([]byte(inbox))), Header: nats.Header{}}
	block = []byte(header.Start)
	for pair := range slices.Chunk(e.headers, 2) {
		block = header.AppendLine(block, pair[0], pair[1])
		msg.Header.Set(pair[0], pair[1])
	}
	return append(block, header.End...), msg
}

func describe(r ingest.Reply) string {
	to := string(r.Ref.Append(nil))
	if refusal, ok := r.Err.(*jsapi.Error); ok { //nolint:errorlint // neither side wraps it
		return fmt.Sprintf("%s: error %d", to, refusal.Code)
	}
	if r.Ack.Type == jsapi.GapAck {
		return to + ": gap"
	}
	r.Ack.Stream = ""
	return fmt.Sprintf("%s: %+v %v", to, r.Ack, r.Err)
}
