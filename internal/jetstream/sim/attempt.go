package sim

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
)

var errStopped = errors.New("stopped")

// attempt puts the real parts together, as package jetstream does on NATS.
type attempt struct {
	tasks
	toSource, toTarget *connection
	// prefix starts its batch ids.
	prefix string
	flow   *resume.Flow
	reader reader
	// driver is nil until the attempt has resumed.
	driver *driver.Driver
}

func newAttempt(p *process) *attempt {
	p.attempts++
	a := &attempt{
		tasks:    tasks{process: p},
		prefix:   fmt.Sprintf("%s%0*d", p.name, ingest.PrefixLen-1, p.attempts),
		toSource: newConnection(&p.clock, p.upTo(20*time.Millisecond)),
		toTarget: newConnection(&p.clock, p.OneWay/2+p.upTo(p.OneWay)),
	}
	a.reader.attempt = a
	return a
}

func (a *attempt) run() error {
	if a.Target == Replica {
		return a.runReplica()
	}
	ctx := context.Background()
	if err := a.open(ctx); err != nil {
		return err
	}
	if err := a.findFloor(ctx); err != nil {
		return err
	}
	decision, err := a.resume(ctx)
	if err != nil {
		return err
	}
	a.driver = driver.New(a.driverConfig(decision))
	a.spawn(func() error { return a.reader.run(ctx, a.flow.StartOf(decision)) })
	a.spawn(a.keepSaving)
	err = a.driver.Run(ctx)
	a.tuning = a.driver.Tuning()
	return errors.Join(err, a.Save(ctx), errStopped)
}

// stop is a clean shutdown.
func (a *attempt) stop() {
	if a.driver != nil {
		a.driver.Close()
	}
}

func (a *attempt) open(ctx context.Context) error {
	source, err := remoteLog{&a.tasks, a.toSource, a.source}.open(ctx)
	if err != nil {
		return err
	}
	target, err := remoteLog{&a.tasks, a.toTarget, a.target.stream}.open(ctx)
	a.flow = &resume.Flow{
		Source: connector.SourceStream{Stream: source, Durable: true}, Target: target,
		Names: a.names, Origin: provenance.NewIncarnation(source, ""), Returns: provenance.NewIncarnation(target, ""),
		First: 1, Filter: filter, Cover: filter, Rule: "rule", Address: "address", Refills: a.Target == Bucket,
	}
	return err
}

func (a *attempt) epoch() string { return strconv.Itoa(a.attempts) }

func (a *attempt) findFloor(ctx context.Context) error {
	var stored resume.Stored
	var hasReader bool
	err := a.call(a.toSource, func() { stored, hasReader = a.durable.stored, a.durable.isWaitedOn() })
	if err != nil {
		return err
	}
	// A reader is not always seen to be waiting, so this cannot be what keeps a queue safe.
	if hasReader && a.oneIn(2) {
		return connector.ErrRival
	}
	c, overtaken := resume.Newer(stored, a.checkpoint)
	if c.Source == "" {
		c = resume.StartingAt(a.flow.Source.Stream, 1)
	}
	c, wentBack, err := resume.CheckFloor(ctx, a.flow.Source.Stream, filter, c, stored, a.epoch())
	if err != nil {
		return err
	}
	a.checkpoint = c
	if overtaken && !wentBack && !a.QueueSource {
		return resume.Competitor(c.Floor)
	}
	return nil
}

func (a *attempt) resume(ctx context.Context) (resume.Decision, error) {
	a.history.Begin(a.prefix)
	var end resume.EndBatch
	if a.Batches {
		end = a.endBatch
	}
	facts, err := a.flow.Gather(ctx, a.checkpoint, &a.history, end)
	if err != nil {
		return resume.Decision{}, err
	}
	decision := resume.Decide(facts, a.targetTime(), a.epoch())
	if a.trace != nil {
		a.logf("%s resumes as %s after %d: %s; %+v %v", a.name, a.prefix, decision.After.Seq, decision.Reason, decision.Start, decision.Checkpoint)
	}
	a.checkpoint = decision.Checkpoint
	if err := a.Save(ctx); err != nil {
		return decision, err
	}
	a.history.Settled(facts)
	return decision, nil
}

func (a *attempt) endBatch(ctx context.Context, id, subject string) error {
	if a.without == EndingTheBatch {
		return nil
	}
	return driver.EndBatch(ctx, &link{attempt: a}, id, subject, a.Replicated, a.tuning.Timeout())
}

func (a *attempt) targetTime() int64 { return a.now.UnixMilli() + 1 }

func (a *attempt) driverConfig(decision resume.Decision) driver.Config {
	target := a.flow.Target
	cfg := driver.Config{
		Ingest: resume.IngestConfig(target.Info, 2*a.OneWay), Tuning: a.tuning, Link: &link{attempt: a}, Results: &a.reader,
		Copies: driver.Copies{Names: a.names, SourceID: a.flow.Source.ID, EveryID: resume.Discards(&target.Info.Config)},
		Fence:  &driver.Fence{Flow: a.flow, Source: a, Decision: decision, History: &a.history, TargetTime: a.targetTime},
	}
	cfg.Ingest.BatchPrefix, cfg.Copies.Encoder.SizeLimit = a.prefix, target.SizeLimit
	if a.NoTimeToProbe {
		cfg.Ingest.Window = time.Second
	}
	switch a.without {
	case Trial:
		cfg.Ingest.Readable = false
	case InheritedCommit:
		cfg.Fence.Decision.Start.Inherited = ""
	case Probes:
		cfg.Ingest.Replicated = false
	case EveryID:
		cfg.Copies.EveryID = false
	default:
	}
	return cfg
}

// keepSaving moves the durable often, and saves the checkpoint seldom.
func (a *attempt) keepSaving() error {
	const moveInterval, movesPerSave = 500 * time.Millisecond, 10
	var saved checkpoint.Checkpoint
	var movedTo uint64
	for moves := 1; ; moves++ {
		err := a.sleep(moveInterval)
		switch c := a.checkpoint; {
		case err != nil:
		case moves%movesPerSave == 0 && c != saved:
			saved, err = c, a.Save(context.Background())
		case !a.QueueSource && c.Floor != movedTo:
			movedTo, err = c.Floor, a.move(c.Floor)
		}
		if err != nil {
			return err
		}
	}
}

func (a *attempt) move(floor uint64) error {
	return a.call(a.toSource, func() { a.durable.stored.Passed = floor })
}

// Checkpoint implements [driver.Checkpoints].
func (a *attempt) Checkpoint() checkpoint.Checkpoint { return a.checkpoint }

// Amend implements [driver.Checkpoints].
func (a *attempt) Amend(change func(*checkpoint.Checkpoint)) { change(&a.checkpoint) }

// Saved implements [driver.Checkpoints].
func (a *attempt) Saved(context.Context) (checkpoint.Checkpoint, error) {
	var stored resume.Stored
	err := a.call(a.toSource, func() { stored = a.durable.stored })
	stored.Checkpoint.Floor = max(stored.Checkpoint.Floor, stored.Passed)
	return stored.Checkpoint, err
}

// Save implements [driver.Checkpoints].
func (a *attempt) Save(context.Context) error {
	c := a.checkpoint
	c.UnrecordedFrom = 0 // it is not stored
	err := a.call(a.toSource, func() { a.durable.stored.Checkpoint = c })
	if err != nil || a.QueueSource {
		return err
	}
	return a.move(c.Floor)
}
