package consumers

import (
	"errors"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Goal is what a consumer is to be.
type Goal struct {
	Settings Settings
	// Done is the sequence up to which it has nothing left to do.
	Done uint64
	// Delivered, if it is above Done, is how far it may have been given messages.
	Delivered uint64
}

// way is how a consumer gets to its place.
type way int

const (
	noWay way = iota
	stay
	byReset
	byReading
)

// maxPulls bounds the round trips that reading one consumer to its place may take.
const maxPulls = 1000

// Move is the plan for one consumer.
type Move struct {
	// Warning says how the result will differ from the goal, if it will.
	Warning string

	goal     Goal
	existing *jsapi.WholeConsumer
	// settings are what it is made with if anew is set, and otherwise what it is edited to.
	settings Settings
	anew     bool
	way      way
	resetTo  uint64
}

// Edits names the settings that the move changes in a consumer that exists.
func (m *Move) Edits() []string {
	if m.existing == nil {
		return nil
	}
	return SettingsOf(m.existing).Differences(m.settings)
}

// Reads reports whether the move reads messages.
func (m *Move) Reads() bool { return m.way == byReading }

// ErrStuck means that a consumer of an interest stream would have to be made again.
var ErrStuck = errors.New("it would have to be made again, and an interest stream would drop its messages meanwhile")

// position is where a consumer stands, or would if it were made now.
type position struct {
	done uint64
	// behind says that it would repeat a message, and ahead that it would miss one.
	behind, ahead bool
	// unread is at least the number of messages between it and the goal.
	unread uint64
}

// facts is all that a decision needs.
type facts struct {
	stream    *js.StreamInfo
	noReading bool
	goal      Goal
	existing  *jsapi.WholeConsumer
	// current is the position of existing, and fresh that of a new consumer with the goal's settings.
	current, fresh position
}

// decide takes the first of these that can reach the goal: the consumer as it is with its own deliver
// policy, a new one with that policy, the consumer as it is with a start sequence, a new one with that.
func decide(f facts) (Move, error) {
	own, retention := f.goal.Settings, f.stream.Config.Retention
	var has Settings
	if f.existing != nil {
		has = SettingsOf(f.existing)
	}
	canEdit := has != nil && has.canBecome(own, retention)
	canMake := has == nil || retention != js.InterestPolicy

	m := Move{goal: f.goal, existing: f.existing, settings: own}
	if canEdit && m.findWay(f, f.current, f.fresh) {
		return m, nil
	}
	if canMake && m.findWay(f, f.fresh, f.fresh) {
		m.anew = true
		return m, nil
	}
	if retention == js.WorkQueuePolicy { // it takes no start sequence
		m.anew = !canEdit || f.current.ahead
		m.way = stay
		m.Warning = "it cannot be moved on this work queue, and will be given the finished jobs that are still there"
		return m, nil
	}

	m.Warning = startSequenceWarning(whyNotOwnPolicy(f))
	if has != nil && has.Config().DeliverPolicy == js.DeliverByStartSequencePolicy {
		m.settings = own.StartingLike(has)
		start := position{done: has.Config().OptStartSeq - 1}
		start.ahead = start.done > f.goal.Done
		if has.canBecome(m.settings, retention) && m.findWay(f, f.current, start) {
			return m, nil
		}
	}
	if !canMake {
		return Move{}, ErrStuck
	}
	m.settings = own.startingAt(f.goal.Done + 1)
	m.anew = true
	m.way = stay
	return m, nil
}

// findWay looks for a way from one position to the goal. start is where the deliver policy begins, which no reset may go below.
func (m *Move) findWay(f facts, from, start position) bool {
	cfg := m.settings.Config()
	paused := f.existing != nil && f.existing.Paused
	switch {
	case !from.behind && !from.ahead:
		m.way = stay
	case resets(f.stream, &cfg) && !start.ahead:
		m.way = byReset
		m.resetTo = max(f.goal.Done, start.done) + 1
	case !from.ahead && !f.noReading && !paused && readable(&cfg) && from.unread <= maxPulls*uint64(batchSize(&cfg)):
		m.way = byReading
	default:
		m.way = noWay
	}
	return m.way != noWay
}

// resets reports whether the server would reset a consumer.
func resets(stream *js.StreamInfo, cfg *js.ConsumerConfig) bool {
	switch cfg.DeliverPolicy {
	case js.DeliverAllPolicy, js.DeliverByStartSequencePolicy, js.DeliverByStartTimePolicy:
		return jsapi.Level(stream) >= jsapi.LevelBatches
	}
	return false
}

// readable reports whether a consumer gives an exact number of messages at once, to any client.
func readable(cfg *js.ConsumerConfig) bool {
	return cfg.DeliverSubject == "" && cfg.ReplayPolicy == js.ReplayInstantPolicy && cfg.PriorityPolicy != js.PriorityPolicyPinned
}

// batchSize is the most messages that one pull asks for.
func batchSize(cfg *js.ConsumerConfig) int {
	size := 1000
	for _, limit := range []int{cfg.MaxAckPending, cfg.MaxRequestBatch} {
		if limit > 0 {
			size = min(size, limit)
		}
	}
	return size
}

func whyNotOwnPolicy(f facts) string {
	if f.fresh.ahead || jsapi.Level(f.stream) >= jsapi.LevelBatches {
		return fmt.Sprintf("its deliver policy, %v, cannot be put at its place", f.goal.Settings["deliver_policy"])
	}
	return "the target's server cannot reset a consumer before 2.14"
}

func startSequenceWarning(why string) string {
	return why + ", so sr gives it a start sequence; an application that declares it will be refused (10012), and must bind to it by name"
}
