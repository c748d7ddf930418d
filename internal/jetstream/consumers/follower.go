package consumers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// width is how many consumers are dealt with at once, and readingWidth how many of those may be reading messages.
	width, readingWidth = 64, 8
	// readingTime is how long one Sync goes on reading, so that a slow consumer does not hold up the others.
	readingTime = 2 * time.Second
	// auditInterval is how often the replica's consumers are listed, to find what somebody else has done to them.
	auditInterval = 30 * time.Second
)

// Follower keeps the consumers of a replica, which has its source's sequences, like those of the source.
// It is for one goroutine at a time. It remembers what it has done, so keep it from call to call.
type Follower struct {
	Source, Target jsapi.Stream
	// Log may be nil.
	Log *slog.Logger
	// MayWrite, unless it is nil, is asked just before each change, from several goroutines. Its error stops the change.
	MayWrite func(context.Context) error

	audited time.Time
	// count is how many consumers the replica had at the last call, sr's own included.
	count int

	mu sync.Mutex
	// known has an entry for each application's durable on the replica.
	known map[string]record
}

// record is what was last done about a consumer.
type record struct {
	// source is the zero value unless the consumer has reached its goal.
	source   version
	warnings []string
}

// version is all that a consumer's goal depends on.
type version struct {
	config           string
	created          int64
	floor, delivered uint64
	pending          int
	// held is as much of delivered as the replica holds.
	held uint64
	// oldest is the first job of a work queue, while that is below the ack floor.
	oldest   uint64
	replicas int
}

func versionOf(c *jsapi.WholeConsumer, source, target *js.StreamInfo) version {
	v := version{
		config: string(c.RawConfig), created: c.Created.UnixNano(), floor: c.AckFloor.Stream, delivered: c.Delivered.Stream, pending: c.NumAckPending,
		held: min(c.Delivered.Stream, target.State.LastSeq), replicas: target.Config.Replicas,
	}
	if source.Config.Retention == js.WorkQueuePolicy {
		v.oldest = min(source.State.FirstSeq, v.floor+1)
	}
	return v
}

// Sync makes, edits, moves and deletes the replica's consumers. target.State.LastSeq is what the replica holds.
// A consumer that fails holds up no other. With no error, each is where its source's was when Sync began, as far as the replica reaches.
// The warnings are all that apply now, each with its consumer's name.
func (f *Follower) Sync(ctx context.Context, source, target *js.StreamInfo) (warnings []string, err error) {
	_, err = f.sync(ctx, source, f.placer(target, time.Now().Add(readingTime)))
	return f.warnings(), err
}

func (f *Follower) placer(target *js.StreamInfo, until time.Time) *Placer {
	return &Placer{Stream: f.Target, Info: target, MayWrite: f.MayWrite, Until: until}
}

// sync gives the source's consumers.
func (f *Follower) sync(ctx context.Context, source *js.StreamInfo, p *Placer) ([]*jsapi.WholeConsumer, error) {
	originals, listErr := applicationsOf(ctx, f.Source, source)
	if listErr != nil {
		listErr = fmt.Errorf("source: listing consumers: %w", listErr)
	}
	if listErr != nil && !errors.Is(listErr, jsapi.ErrIncomplete) {
		return nil, listErr
	}
	listed, err := f.audit(ctx, p.Info)
	if err != nil {
		return nil, fmt.Errorf("target: listing consumers: %w", err)
	}

	gone := maps.Clone(f.known)
	var changed []*jsapi.WholeConsumer
	for _, c := range originals {
		delete(gone, c.Name)
		if f.known[c.Name].source != versionOf(c, source, p.Info) {
			changed = append(changed, c)
		}
	}
	if len(gone) == 0 && len(changed) == 0 {
		return originals, listErr
	}
	// The consumers of a stream that has replaced the source say nothing about this one's.
	now, err := f.Source.Info(ctx)
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	if !now.Created.Equal(source.Created) {
		return nil, fmt.Errorf("source: stream %s was recreated meanwhile", f.Source.Name)
	}

	// Deletions come first, since a work queue refuses a consumer whose filter another has.
	var unwanted []*jsapi.WholeConsumer
	for name := range gone {
		unwanted = append(unwanted, &jsapi.WholeConsumer{ConsumerInfo: js.ConsumerInfo{Name: name}})
	}
	deleteErr := forEach(unwanted, func(c *jsapi.WholeConsumer) error { return f.delete(ctx, p, c.Name) })
	readers := make(chan struct{}, readingWidth)
	followErr := forEach(changed, func(c *jsapi.WholeConsumer) error {
		r, err := f.follow(ctx, p, source, c, listed, readers)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.known[c.Name] = r
		return err
	})
	return originals, errors.Join(listErr, deleteErr, followErr)
}

func applicationsOf(ctx context.Context, stream jsapi.Stream, info *js.StreamInfo) ([]*jsapi.WholeConsumer, error) {
	if info.State.Consumers == 0 {
		return nil, nil
	}
	all, err := stream.WholeConsumers(ctx)
	return slices.DeleteFunc(all, func(c *jsapi.WholeConsumer) bool { return !IsApplications(c) }), err
}

// audit lists the replica's consumers if that is due. It then forgets what was done, so that each is compared again.
func (f *Follower) audit(ctx context.Context, target *js.StreamInfo) (map[string]*jsapi.WholeConsumer, error) {
	if target.State.Consumers == f.count && time.Since(f.audited) < auditInterval {
		return nil, nil
	}
	all, err := f.Target.WholeConsumers(ctx)
	if err != nil && !errors.Is(err, jsapi.ErrIncomplete) { // those that are missing are asked for by name
		return nil, err
	}
	listed, known := map[string]*jsapi.WholeConsumer{}, map[string]record{}
	for _, c := range all {
		if IsApplications(c) {
			listed[c.Name] = c
			known[c.Name] = record{}
		}
	}
	f.known = known
	f.count = target.State.Consumers
	f.audited = time.Now()
	return listed, nil
}

// delete asks the source once more, because a list in pages can miss a consumer.
func (f *Follower) delete(ctx context.Context, p *Placer, name string) error {
	original, err := f.Source.WholeConsumer(ctx, name)
	if err != nil || original != nil && IsApplications(original) {
		return err
	}
	if err := p.mayWrite(ctx); err != nil {
		return err
	}
	if err := f.Target.DeleteConsumer(ctx, name); err != nil {
		return err
	}
	f.debug("deleted a consumer, as at the source", name)
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.known, name)
	return nil
}

// follow brings one consumer to its original's settings and place.
func (f *Follower) follow(ctx context.Context, p *Placer, source *js.StreamInfo, original *jsapi.WholeConsumer,
	listed map[string]*jsapi.WholeConsumer, readers chan struct{},
) (r record, err error) {
	settings, warning := onStandby(original, &source.Config, &p.Info.Config)
	if warning != "" {
		r.warnings = append(r.warnings, warning)
	}
	existing := listed[original.Name]
	if existing == nil {
		if existing, err = f.Target.WholeConsumer(ctx, original.Name); err != nil {
			return r, err
		}
	}
	if !isAlike(existing, original, settings, p.Info) {
		goal, err := f.goal(ctx, source, p.Info, original, settings)
		if err != nil {
			return r, fmt.Errorf("source: %w", err)
		}
		move, err := p.Plan(ctx, goal, existing)
		if err != nil {
			return r, err
		}
		if move.Reads() {
			readers <- struct{}{}
			defer func() { <-readers }()
		}
		warnings, err := p.Apply(ctx, move)
		r.warnings = append(r.warnings, warnings...)
		if err != nil {
			return r, err
		}
		if move.anew {
			f.debug("made a consumer, as at the source", original.Name)
		}
	}
	r.source = versionOf(original, source, p.Info)
	return r, nil
}

// isAlike reports whether a consumer has its original's very state, as an idle or a restored one does. That spares every look at the messages.
func isAlike(c, original *jsapi.WholeConsumer, settings Settings, target *js.StreamInfo) bool {
	return c != nil && c.Delivered.Stream == original.Delivered.Stream && c.Delivered.Stream <= target.State.LastSeq &&
		c.NumAckPending == original.NumAckPending && (c.NumAckPending == 0 || c.AckFloor.Stream == original.AckFloor.Stream) &&
		len(SettingsOf(c).Differences(settings)) == 0
}

func (f *Follower) goal(ctx context.Context, source, target *js.StreamInfo, original *jsapi.WholeConsumer, settings Settings) (Goal, error) {
	done, err := durable.DoneThrough(ctx, f.Source, source, &original.ConsumerInfo)
	if err != nil {
		return Goal{}, err
	}
	goal := Goal{Settings: settings, Done: min(done, target.State.LastSeq), Delivered: min(original.Delivered.Stream, target.State.LastSeq)}
	if target.Config.Retention != js.WorkQueuePolicy || source.State.FirstSeq > goal.Done {
		return goal, nil
	}
	// A work queue deletes what a consumer passes, and the source may keep such a job, as after max_deliver.
	for _, filter := range jsapi.Filters(&original.ConsumerInfo) {
		job, err := f.Source.Next(ctx, filter, 1)
		if err != nil {
			return Goal{}, err
		}
		if job != nil {
			goal.Done = min(goal.Done, job.Position.Seq-1)
		}
	}
	return goal, nil
}

func (f *Follower) warnings() (all []string) {
	for name, r := range f.known {
		for _, warning := range r.warnings {
			all = append(all, "consumer "+name+": "+warning)
		}
	}
	slices.Sort(all)
	return all
}

func (f *Follower) debug(what, consumer string) {
	if f.Log != nil {
		f.Log.Debug(what, "consumer", consumer)
	}
}

// forEach calls do for every consumer, several at once, and names the first few that fail.
func forEach(all []*jsapi.WholeConsumer, do func(*jsapi.WholeConsumer) error) error {
	const mostNamed = 5
	errs := make([]error, len(all))
	var group errgroup.Group
	group.SetLimit(width)
	for i, c := range all {
		group.Go(func() error {
			if err := do(c); err != nil {
				errs[i] = fmt.Errorf("consumer %s: %w", c.Name, err)
			}
			return nil
		})
	}
	_ = group.Wait()
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) > mostNamed {
		errs = append(errs[:mostNamed], fmt.Errorf("and %d more consumers", len(errs)-mostNamed))
	}
	return errors.Join(errs...)
}
