package sim

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// runReplica is an attempt at following a replica, put together as package replica does on NATS.
func (a *attempt) runReplica() error {
	ctx := context.Background()
	targetLog := remoteLog{&a.tasks, a.toTarget, a.target.stream}
	target, err := targetLog.open(ctx)
	if err != nil {
		return err
	}
	source, err := remoteLog{&a.tasks, a.toSource, a.source}.open(ctx)
	if err != nil {
		return err
	}
	state := replica.State{Phase: replica.Standby, Source: source.ID, Settings: rawConfig(a.source)}
	if err := replica.CheckLineage(ctx, source, target, state); err != nil {
		if errors.Is(err, connector.ErrFatal) {
			a.audit.fault = err // the source never loses its history here
		}
		return err
	}

	claim := &replica.Claim{Stream: targetLog, Epoch: a.prefix, Now: func() time.Time { return a.now }}
	if a.without == Epochs {
		claim.Epoch = "same"
	}
	private := claim.Link(&link{attempt: a}, source.Name())
	info, err := a.takeOver(ctx, claim, private, state)
	if err != nil {
		return err
	}
	last := info.State.LastSeq
	cfg := driver.Config{
		Ingest: resume.IngestConfig(info.StreamInfo, 2*a.OneWay), Tuning: a.tuning, Link: private, Results: &a.reader,
		Replica: &driver.Replica{Target: target, Last: last, FillerSubject: replica.GapSubject, StoredFillers: func() {}},
	}
	cfg.Ingest.BatchPrefix, cfg.Copies.Encoder.SizeLimit = a.prefix, a.payloadLimit()
	cfg.Ingest.Unguarded = a.oneIn(2)
	a.driver = driver.New(cfg)
	a.spawn(func() error { return a.reader.readForReplica(last) })
	a.spawn(func() error { return a.watch(ctx, claim) })
	err = a.driver.Run(ctx)
	a.tuning = a.driver.Tuning()
	a.forgetsIDs = a.forgetsIDs || errors.Is(err, ingest.ErrRepeatedID)
	return errors.Join(err, errStopped)
}

func (a *attempt) takeOver(ctx context.Context, claim *replica.Claim, private driver.Link, state replica.State) (*jsapi.Described, error) {
	site := replica.Site{Replicas: a.target.cfg.Replicas, Batches: a.Batches, Window: a.Window}
	if a.forgetsIDs {
		site.Window = 100 * time.Millisecond
	}
	info, err := claim.Take(ctx, func(*jsapi.Described) (jsapi.RawConfig, error) {
		return replica.StandbyConfig(state, site, claim.Epoch)
	})
	if err != nil || a.without == Settling {
		return info, err
	}
	return claim.Settle(ctx, private, a.tuning.Timeout())
}

// watch ends an idle attempt that has lost its claim.
func (a *attempt) watch(ctx context.Context, claim *replica.Claim) error {
	for {
		if err := a.sleep(2 * time.Second); err != nil {
			return err
		}
		if _, err := claim.Inspect(ctx); err != nil {
			return err
		}
	}
}

// readForReplica gives the driver what the source holds after a sequence, and a marker at its end.
func (r *reader) readForReplica(after uint64) error {
	for {
		var msgs []*connector.Message
		err := r.call(r.toSource, func() { msgs, after = r.source.between("", after+1, r.source.lastSeq()), r.source.lastSeq() })
		if err != nil {
			return err
		}
		for _, m := range msgs {
			r.write(m)
		}
		r.driver.Queue([]*connector.Message{{Kind: connector.Marker, Position: connector.Position{Seq: after}}})
		if err := r.waitFor(&r.more, r.now.Add(time.Hour)); err != nil {
			return err
		}
	}
}

func rawConfig(s *stream) (raw jsapi.RawConfig) {
	text, _ := json.Marshal(s.cfg) // neither can fail on this type
	_ = json.Unmarshal(text, &raw)
	return raw
}

// Inspect implements [replica.Configurable].
func (l remoteLog) Inspect(context.Context) (*jsapi.Described, error) {
	return read(l, func() *jsapi.Described { return &jsapi.Described{StreamInfo: l.stream.info()} })
}

// Configure implements [replica.Configurable].
func (l remoteLog) Configure(_ context.Context, raw jsapi.RawConfig) (*jsapi.Described, error) {
	cfg, err := raw.Decode()
	if err != nil {
		return nil, err
	}
	return read(l, func() *jsapi.Described {
		l.tasks.logf("TARGET listens on %v", cfg.Subjects)
		l.stream.cfg = cfg
		return &jsapi.Described{StreamInfo: l.stream.info()}
	})
}

// arriveAtReplica puts a publish in the stream's queue, if the stream listens for it. It stays there whatever the stream listens on later.
func (w *world) arriveAtReplica(p publish) {
	if !subjects.Match(w.target.cfg.Subjects[0], p.subject) {
		p.refuse(nats.ErrNoResponders)
		return
	}
	const prefixTokens = 3
	p.subject = strings.SplitN(p.subject, ".", prefixTokens+1)[prefixTokens]
	w.inbound.delay = w.StoreDelay / 2
	w.inbound.send(func() { w.takeOrDrop(p) })
}

// replicaHeader gives some of a source's messages an id, and a few of those one that was used before.
func (w *world) replicaHeader(seq uint64) []byte {
	if !w.IDs || w.oneIn(2) {
		return nil
	}
	if w.oneIn(8) {
		seq = 1
	}
	return header.Encode(map[string][]string{nats.MsgIdHdr: {strconv.FormatUint(seq, 10)}})
}

// storedInReplica checks that a sequence has the source's message, or a filler if the source has removed that.
func (w *world) storedInReplica(m *connector.Message) {
	seq := m.Position.Seq
	isFiller := m.Subject == replica.GapSubject
	if isFiller && (w.source.get(seq) != nil || seq > w.source.lastSeq()) || !isFiller && originalOf(m.Data) != seq {
		w.audit.fail(ErrMisplaced, seq)
	}
	w.audit.copied++
	w.audit.stored[seq] = true
	w.invite()
}
