package switchover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream/consumers"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// activity is what applications had done to a stream at one moment. What its server does by itself does not count:
// the other cluster's server will expire, mirror, source and schedule the same.
type activity struct {
	stream    jsapi.Stream
	info      *jsapi.Described
	consumers map[string]*jsapi.WholeConsumer
	// at is when it was looked at, by this machine's clock.
	at time.Time
}

// use is the last thing that an application did.
type use struct {
	what string
	// at is by this machine's clock. It is zero if there was no recent use.
	at time.Time
}

func (u use) String() string {
	return fmt.Sprintf("%s %v ago", u.what, time.Since(u.at).Round(100*time.Millisecond))
}

func later(a, b use) use {
	if b.at.After(a.at) {
		return b
	}
	return a
}

// observe adds the consumers to a stream that has just been described.
func observe(ctx context.Context, stream jsapi.Stream, info *jsapi.Described) (*activity, error) {
	a := &activity{stream: stream, info: info, consumers: map[string]*jsapi.WholeConsumer{}, at: time.Now()}
	if info.State.Consumers == 0 {
		return a, nil
	}
	all, err := stream.WholeConsumers(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the consumers of %s: %w", stream.Name, err)
	}
	for _, c := range all {
		if consumers.IsApplications(c) {
			a.consumers[c.Name] = c
		}
	}
	return a, nil
}

// useAt turns a server's time into this machine's, by way of that server's time now.
func (a *activity) useAt(what string, then, now time.Time) use {
	const clockWasSetBack = -time.Second
	age := now.Sub(then)
	if then.IsZero() || age < clockWasSetBack {
		return use{}
	}
	return use{what, a.at.Add(-max(age, 0))}
}

// lastPublish looks no further back than window.
func (a *activity) lastPublish(ctx context.Context, window time.Duration) (use, error) {
	const what = "a message was published"
	state, now := &a.info.State, a.info.TimeStamp
	if !replica.ServerWrites(&a.info.Config) || now.Sub(state.LastTime) >= window {
		return a.useAt(what, state.LastTime, now), nil
	}
	from, err := a.stream.SeqAt(ctx, a.info.StreamInfo, now.Add(-window))
	if err != nil {
		return use{}, err
	}
	_, newest, err := a.publishedFrom(ctx, from)
	return a.useAt(what, newest, now), err
}

// lastAck counts a delivery as one, for a consumer that sends none.
func (a *activity) lastAck() (last use) {
	for name, c := range a.consumers {
		last = later(last, a.useAt("consumer "+name+" acknowledged a message", lastAckOf(c), c.TimeStamp))
	}
	return last
}

// listeners names the consumers from which an application is waiting for messages.
func (a *activity) listeners() (names []string) {
	for name, c := range a.consumers {
		if c.NumWaiting > 0 || c.PushBound {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func lastAckOf(c *jsapi.WholeConsumer) time.Time {
	last := c.AckFloor.Last
	if c.Config.AckPolicy == js.AckNonePolicy {
		last = c.Delivered.Last
	}
	if last == nil {
		return time.Time{}
	}
	return *last
}

// publishedFrom counts the applications' messages from a sequence on, and gives the time of the newest.
func (a *activity) publishedFrom(ctx context.Context, from uint64) (count uint64, newest time.Time, err error) {
	cfg, state := &a.info.Config, &a.info.State
	switch {
	case from > state.LastSeq, len(cfg.Subjects) == 0:
		return 0, time.Time{}, nil
	case !replica.ServerWrites(cfg):
		return state.LastSeq + 1 - from, state.LastTime, nil
	}
	err = streamread.Scan(ctx, a.stream, cfg.Retention, connector.Range{From: from, HeadersOnly: true}, state.LastSeq, func(m *connector.Message) error {
		if !replica.ByServer(m) {
			count++
			newest = m.Time
		}
		return nil
	})
	return count, newest, err
}

// changes looks again, and words what applications have done since.
func (a *activity) changes(ctx context.Context) (found []string, err error) {
	info, err := a.stream.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	now, err := observe(ctx, a.stream, info)
	if err != nil {
		return nil, err
	}
	before := &a.info.State
	if !info.Created.Equal(a.info.Created) {
		return []string{"the stream was made anew"}, nil
	}
	published, _, err := now.publishedFrom(ctx, before.LastSeq+1)
	if err != nil {
		return nil, err
	}
	if published > 0 {
		found = append(found, fmt.Sprintf("%s after sequence %d", finding.Count(published, "message"), before.LastSeq))
	}
	if published == 0 && removesNothingItself(&info.Config) && info.State.Msgs < before.Msgs {
		found = append(found, "the removal of "+finding.Count(before.Msgs-info.State.Msgs, "message"))
	}
	if !replica.SameSettings(a.info, info) {
		found = append(found, "an edit of the stream's settings")
	}
	for _, name := range slices.Sorted(maps.Keys(now.consumers)) {
		if change := consumerChange(a.consumers[name], now.consumers[name]); change != "" {
			found = append(found, change)
		}
	}
	return found, nil
}

// removesNothingItself reports whether a stream that takes no message loses one only to a delete or a purge.
func removesNothingItself(cfg *js.StreamConfig) bool {
	return !replica.Expires(cfg) && !replica.ServerWrites(cfg) && cfg.Retention == js.LimitsPolicy
}

func consumerChange(before, now *jsapi.WholeConsumer) string {
	switch {
	case before == nil || !before.Created.Equal(now.Created):
		return "the new consumer " + now.Name
	case lastAckOf(now).After(lastAckOf(before)):
		return fmt.Sprintf("acknowledgements by consumer %s, after sequence %d", now.Name, before.AckFloor.Stream)
	case len(consumers.SettingsOf(before).Differences(consumers.SettingsOf(now))) > 0:
		return "an edit of consumer " + now.Name
	}
	return ""
}
