package migrate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const (
	// Letters go to the target this many at a time, or this many bytes.
	replayCount = 256
	replayBytes = 16 << 20
	// replayTimeout is how long a target may confirm nothing.
	replayTimeout = 30 * time.Second
	// clockMargin allows for a target whose clock is behind that of the node which set a letter aside.
	clockMargin = time.Hour
)

// replay sends one flow's letters through a target of its own. To a running flow it is just another writer.
type replay struct {
	job  *Job
	flow config.Flow
	// since is when the oldest letter was set aside, and ids are those of all.
	since time.Time
	ids   map[string]bool
	tell  func(Outcome)

	waiting []deadletter.Letter
	bytes   int

	// stream is the target, if it is a stream that can be read.
	stream *end
	looked bool
	// done holds the ids of the replays in it, and bare counts its large messages that do not say what they are.
	done map[string]bool
	bare map[content]int

	history history
}

func (r *replay) add(ctx context.Context, l deadletter.Letter) error {
	switch {
	case !r.job.savedLetters:
	case l.Cause == ErrDerived.Error():
		r.report(l, Derived, ErrDerived)
		return nil
	case l.Header.Get("Nats-Incr") != "":
		r.report(l, Refused, errIncrement)
		return nil
	}
	if !r.looked && r.flow.TargetSettings == nil {
		if err := r.look(ctx); err != nil {
			return err
		}
	}
	if fate, err := r.needless(ctx, l); fate != "" || err != nil {
		if err == nil {
			r.report(l, fate, nil)
		}
		return err
	}
	if len(r.waiting) > 0 && (len(r.waiting) >= replayCount || r.bytes >= replayBytes || r.waiting[0].Identity != l.Identity) {
		if err := r.flush(ctx); err != nil {
			return err
		}
	}
	r.waiting, r.bytes = append(r.waiting, l), r.bytes+len(l.Body)
	return nil
}

func (r *replay) report(l deadletter.Letter, fate Fate, cause error) {
	outcome := Outcome{Name: nameOf(&r.flow), ID: l.ID, Sequence: l.Position.Seq, Subject: l.Subject, Fate: fate}
	if cause != nil {
		outcome.Cause = cause.Error()
	}
	r.job.done.Add(1)
	r.tell(outcome)
}

func (r *replay) names() provenance.Names {
	return provenance.NewReplays(r.job.Config.Name, r.flow.Name, r.flow.Stream)
}

// look finds the letters that earlier replays have brought to the target.
func (r *replay) look(ctx context.Context) error {
	r.looked, r.done, r.bare = true, map[string]bool{}, map[content]int{}
	target, err := r.job.openEnd(ctx, "target", r.flow.Target(), r.flow.TargetStream)
	if errors.Is(err, natsconn.ErrDenied) {
		return nil
	} else if err != nil {
		return err
	}
	r.stream = &target
	from, err := target.SeqAt(ctx, target.info, r.since.Add(-clockMargin))
	if err != nil {
		return fmt.Errorf("target: %w", err)
	}
	names, limit := r.names(), target.SizeLimit(target.info)
	return target.scan(ctx, connector.Range{From: from, HeadersOnly: true}, target.info.State.LastSeq, func(m *connector.Message) error {
		id := header.Get(m.RawHeader, nats.MsgIdHdr)
		switch c := names.CopyOf(m); {
		case c != nil:
			origin := connector.Origin{Identity: c.SourceID}
			r.done[origin.ID(&connector.Message{Position: connector.Position{Seq: c.Seq}, Time: time.UnixMilli(c.Millis), Part: c.Part})] = true
		case r.flow.SourceSettings != nil && r.ids[id]:
			r.done[id] = true
		case names.MayBeBare(m, limit) && header.Get(m.RawHeader, provenance.CopyHeader) == "":
			whole, err := target.Get(ctx, m.Position.Seq)
			if whole == nil {
				return err
			}
			r.bare[contentOf(whole.Subject, whole.Data)]++
		}
		return nil
	})
}

// replayBatch stands in a replay's provenance header for the id of a batch.
const replayBatch = "0000000"

// message is the letter's, with the headers that say where it came from if there is room for them.
func (r *replay) message(l deadletter.Letter) *connector.Message {
	m := l.Message()
	if r.flow.TargetSettings != nil || r.flow.SourceSettings != nil {
		return &m
	}
	m.Key, m.Op = "", connector.Put // a stream's messages go as they are
	block := m.RawHeader
	if block == nil {
		block = header.Encode(m.Header)
	}
	if len(block) == 0 {
		block = []byte(header.Start + header.End)
	}
	if !header.Framed(block) { // added lines would alter it; as it is, the writer refuses it
		return &m
	}
	block = slices.Clone(bytes.TrimSuffix(block, []byte(header.End)))
	block = append(r.names().AppendHeaders(block, &m, provenance.Sending{SourceID: l.Identity, BatchID: replayBatch}), header.End...)
	if r.stream == nil || provenance.Spare(len(block), len(m.Data), r.stream.SizeLimit(r.stream.info)) >= 0 {
		m.RawHeader = block
	}
	return &m
}

// needless says why a target that is a stream must not be sent a letter, or gives "".
func (r *replay) needless(ctx context.Context, l deadletter.Letter) (Fate, error) {
	if r.stream == nil {
		return "", nil
	}
	if r.done[l.ID] {
		return Already, nil
	}
	if c := contentOf(l.Subject, l.Body); r.bare[c] > 0 {
		r.bare[c]--
		return Already, nil
	}

	kind, _ := subjects.Bucket(r.stream.Name)
	replaces := kind == subjects.KeyValue || r.stream.info.Config.MaxMsgsPerSubject == 1 || l.Header.Get(js.MsgRollup) != ""
	// A table's rows share a subject, so there only the source can tell.
	if r.flow.SourceSettings != nil || !replaces && !r.stream.info.Config.AllowRollup {
		return "", nil
	}
	newest, err := r.stream.Last(ctx, l.Subject)
	if newest == nil || !replaces && header.Get(newest.RawHeader, js.MsgRollup) == "" {
		return "", err
	}
	later := newest.Time.After(l.Time)
	for _, names := range []provenance.Names{r.names(), provenance.NewNames(r.job.Config.Name, r.flow.Name, r.flow.Stream).AfterOneOffs(&r.flow)} {
		if c := names.CopyOf(newest); c != nil && c.SourceID == l.Identity {
			later = c.Seq > l.Position.Seq
		}
	}
	if later {
		return Superseded, nil
	}
	return "", nil
}

// flush deals with the waiting letters.
func (r *replay) flush(ctx context.Context) error {
	letters := r.waiting
	r.waiting, r.bytes = nil, 0
	if len(letters) == 0 {
		return nil
	}
	answers := &answers{replay: r, letters: r.sift(ctx, letters)}
	if len(answers.letters) == 0 {
		return nil
	}
	err := r.send(ctx, answers)
	r.reportStored(ctx, answers.stored)
	return err
}

// send writes the letters, and waits for the target's word on each.
func (r *replay) send(ctx context.Context, answers *answers) error {
	letters := answers.letters
	env, origin := r.job.env(&r.flow, false), letters[0].Origin()
	if r.flow.TargetSettings == nil {
		env.Flow.NoTargetCreate, env.Flow.KeepMsgID = true, false // a replay has an id of its own
		if r.flow.SourceSettings == nil {                         // two flows may each have set one message aside
			origin.Identity = r.names().ID() + origin.Identity
		}
	}
	target, err := r.job.target(env)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	answers.left, answers.fail = len(letters), fail
	answers.timeout = time.AfterFunc(replayTimeout, answers.giveUp)
	defer answers.timeout.Stop()

	writer, err := target.Open(ctx, noReader{origin}, answers)
	if err != nil {
		return fmt.Errorf("target: %w", err)
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = writer.Close(closing) // every fate is told, or the wait has failed
	}()
	if resumer, ok := writer.(connector.Resumer); ok {
		if err := resumer.Resume(ctx); err != nil {
			return fmt.Errorf("target: %w", err)
		}
	}
	msgs := make([]*connector.Message, len(letters))
	for i, l := range letters {
		msgs[i] = r.message(l)
		msgs[i].Ticket = uint64(i)
	}
	writer.Write(msgs)
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, errAllTold) {
		return fmt.Errorf("target: %w", err)
	}
	return nil
}
