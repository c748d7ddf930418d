package switchover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// Promotion is the plan for making replicas the primaries, and then what has come of it.
type Promotion struct {
	Replicas []*Outcome `json:"replicas"`

	job        *Job
	force      bool
	candidates []*candidate
	// beforeShut, unless it is nil, is called once the replicas are level and no flow is needed any more.
	beforeShut func()
	// verify, unless it is nil, is asked about each stream once it holds all that it will.
	verify func(context.Context, *candidate) error
}

// candidate is one stream of a promotion.
type candidate struct {
	*pair
	// held is the target's stream, or nil if there is none. state is zero unless that is a replica.
	held  *jsapi.Described
	state replica.State
	// baseline is the source as it must stay. It is nil if the source is lost.
	baseline *activity
	lastUse  use

	steps               *replica.Promotion
	isShut, isTakenBack bool
	// caughtUp shows both ends once the replica has all of its source's messages and removals.
	caughtUp replica.View
}

// PlanPromotion looks at both ends of each flow, and changes nothing. With force, a replica is promoted without its source if need be.
// A plan that comes with an error is only to be shown.
func (j *Job) PlanPromotion(ctx context.Context, force bool) (*Promotion, error) {
	pairs, err := j.findPairs(ctx, replica.Is)
	unlisted, isUnlisted := errors.AsType[*unlistedError](err)
	if err != nil && (!isUnlisted || len(pairs) == 0) {
		return nil, err
	}

	p := &Promotion{job: j, force: force}
	for _, pair := range pairs {
		steps := replica.NewPromotion(pair.target, &pair.flow)
		steps.Source, steps.Fills, steps.Log = pair.source, &j.fills, j.log.With("stream", pair.Stream)
		p.candidates = append(p.candidates, &candidate{pair: pair, steps: steps})
		p.Replicas = append(p.Replicas, &pair.Outcome)
	}
	forEach(j, "streams looked at", p.candidates, func(c *candidate) { c.refuse(p.assess(ctx, c)) })
	p.warnOfAbsentOrigins()
	switch {
	case isUnlisted && !force && isRefusal(unlisted.cause):
		return p, unlisted
	case isUnlisted && !force:
		return p, fmt.Errorf("%w; sr cutover --force promotes the replicas that there are", unlisted)
	case isUnlisted:
		j.log.Warn("promoting only the replicas that exist; the source may have other streams", "reason", unlisted)
	}
	return p, ctx.Err()
}

// warnOfAbsentOrigins names the streams that a mirror or a source will not find on the target.
func (p *Promotion) warnOfAbsentOrigins() {
	isPlanned := map[jsapi.Stream]bool{}
	for _, c := range p.candidates {
		isPlanned[c.target] = true
	}
	for _, c := range p.pending() {
		for _, origin := range only(c.origins(), func(origin jsapi.Stream) bool { return !isPlanned[origin] }) {
			streams, err := c.sites.targetStreams()
			if err == nil && !slices.ContainsFunc(streams, func(info *js.StreamInfo) bool { return info.Config.Name == origin.Name }) {
				c.warn(fmt.Sprintf("it takes messages from stream %s, which the target lacks; it gets no more until that is moved too", origin.Name))
			}
		}
	}
}

// Err is nil only if nothing was refused, has failed or is stranded.
func (p *Promotion) Err() error { return verdict(p.Replicas) }

// assess asks about the target first, so that the source has had all that it holds.
func (p *Promotion) assess(ctx context.Context, c *candidate) (err error) {
	if c.held, err = c.inspectTarget(ctx); err != nil {
		return err
	}
	origin, lost := c.inspectSource(ctx)
	if lost == nil && c.held != nil && streamlog.AreOne(streamlog.On(c.source, origin.StreamInfo), streamlog.On(c.target, c.held.StreamInfo)) {
		return errors.New("both ends are one stream")
	}
	if c.held != nil && replica.Is(&c.held.Config) {
		if c.state, err = replica.StateOf(&c.held.Config); err != nil {
			return err
		}
	}
	if lost == nil && c.isWhole() {
		err := replica.CheckLineage(ctx, streamlog.On(c.source, origin.StreamInfo), streamlog.On(c.target, c.held.StreamInfo), c.state)
		if gone, isLost := errors.AsType[*replica.LostError](err); isLost {
			lost = errors.New("the source " + gone.What)
		} else if err != nil {
			return err
		}
	}
	if lost != nil {
		return p.assessAlone(c, lost)
	}

	if c.baseline, err = observe(ctx, c.source, origin); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	c.Messages, c.LastSequence, c.Consumers = origin.State.Msgs, origin.State.LastSeq, len(c.baseline.consumers)
	if c.held != nil && !replica.Is(&c.held.Config) {
		return c.assessPromoted(ctx)
	}
	return p.assessFollowed(ctx, c)
}

// isWhole reports whether there is a replica whose first fill has ended.
func (c *candidate) isWhole() bool {
	return c.state.Phase == replica.Standby || c.state.Phase == replica.Promoting
}

// isHalfRefilled reports whether a run was killed while it filled the stream again. No flow takes that over.
func (c *candidate) isHalfRefilled() bool {
	return c.state.Phase == replica.Filling && replica.IsBeingPromoted(&c.held.Config)
}

func (p *Promotion) assessFollowed(ctx context.Context, c *candidate) error {
	settings, err := replica.SettingsOf(c.baseline.info).Decode()
	if err != nil {
		return err
	}
	c.Action = Promote
	if replica.Unfollowed(&settings) != "" || c.isHalfRefilled() {
		c.Action = Refill
	}
	if err := c.checkSubjects(settings.Subjects); err != nil {
		return err
	}
	if c.isWhole() && c.flow.KeepsDeleted() {
		if err := p.allowDrops(c, replica.View{Replica: c.held, Source: c.baseline.info}); err != nil {
			return err
		}
	}

	published, err := c.baseline.lastPublish(ctx, p.job.settle)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	c.lastUse = later(published, c.baseline.lastAck())
	for _, name := range c.baseline.listeners() {
		c.warn(fmt.Sprintf("an application is still waiting for messages from consumer %s at the source; it will get none there once the stream is promoted", name))
	}
	return nil
}

// allowDrops fails, unless the promotion is forced, if it would remove messages that the replica has kept and its source has not.
func (p *Promotion) allowDrops(c *candidate, v replica.View) error {
	why := replica.WouldDrop(v, true)
	if why == "" {
		return nil
	}
	drops := "it has kept messages that its source removed, and the promotion would drop some, because " + why
	if !p.force {
		return errors.New(drops + "; --force allows that")
	}
	c.warn(drops)
	return nil
}

// checkSubjects fails if another of the target's streams has the subjects that the promoted one needs.
func (c *candidate) checkSubjects(needed []string) error {
	streams, _ := c.sites.targetStreams() // without the list, the promotion finds out
	return replica.CheckOverlap(c.Stream, needed, streams)
}

// assessAlone is for a stream whose source is lost.
func (p *Promotion) assessAlone(c *candidate, lost error) error {
	switch {
	case c.held == nil:
		return fmt.Errorf("%w, and there is no replica", lost)
	case c.state.Phase == replica.Filling:
		return fmt.Errorf("%w, and the replica's first fill has not ended", lost)
	}
	held := &c.held.State
	c.Messages, c.LastSequence, c.Consumers = held.Msgs, held.LastSeq, held.Consumers
	stale := "it has never had a message"
	if !held.LastTime.IsZero() {
		age := c.held.TimeStamp.Sub(held.LastTime)
		c.StaleSeconds = age.Seconds()
		stale = fmt.Sprintf("its last message is sequence %d, stored %v ago", held.LastSeq, age.Round(time.Second))
	}
	switch {
	case !p.force && isRefusal(lost):
		return fmt.Errorf("%w. Mend the source's login and run the command again. The source may still be running, and a forced promotion would then give two primaries", lost)
	case !p.force && !errors.Is(lost, errUnreachable):
		return fmt.Errorf("%w. The replica may be stale: %s. sr cutover --force promotes it as it is; if it is not wanted, delete it from the target", lost, stale)
	case !p.force:
		return fmt.Errorf("%w. The replica may be stale: %s. sr cutover --force promotes it as it is", lost, stale)
	case !c.isWhole():
		c.Action = Keep
		c.warn(fmt.Sprintf("it is not a replica, so it has been promoted already or never was one; there is no telling which, since %v", lost))
		return nil
	}

	settings, err := c.state.Settings.Decode()
	if err != nil {
		return err
	}
	c.Action = Promote
	c.warn(fmt.Sprintf("%v. The replica may be stale: %s. It lacks whatever the source took after that, and consumers may get their last messages again", lost, stale))
	if kind := replica.Unfollowed(&settings); kind != "" {
		c.warn(fmt.Sprintf("its source %s, so it has not been followed since its last fill", kind))
	}
	if why := replica.WouldDrop(replica.View{Replica: c.held}, c.flow.KeepsDeleted()); why != "" {
		c.warn("the promotion will drop some of its messages, because " + why)
	}
	return c.checkSubjects(settings.Subjects)
}

// isRefusal tells a source that would not let the user in from one that is down.
func isRefusal(err error) bool {
	return errors.Is(err, connector.ErrLogin) || errors.Is(err, natsconn.ErrDenied)
}

// ErrBusy means that a source is still in use. Nothing has been promoted.
var ErrBusy = errors.New("the source is still in use")

// WarnIfBusy adds to a plan that will not be applied which sources would hold it up.
func (p *Promotion) WarnIfBusy() {
	for _, c := range p.candidates {
		if time.Since(c.lastUse.at) < p.job.settle {
			c.warn(fmt.Sprintf("%v: %v", ErrBusy, c.lastUse))
		}
	}
}

func (p *Promotion) errBusy(c *candidate, what string) error {
	return fmt.Errorf("%w (stream %s: %s); stop its applications, and leave it alone for %v", ErrBusy, c.Stream, what, p.job.settle)
}

// settledAt is when the sources will have been left alone for long enough, if nothing more happens.
func (p *Promotion) settledAt() time.Time {
	var last use
	for _, c := range p.candidates {
		last = later(last, c.lastUse)
	}
	return last.at.Add(p.job.settle)
}
