package provenance

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// enoughLooks at messages that name one stream id settle what the rest are taken for.
const enoughLooks = 16

// Incarnation tells whether a hop was made out of a given stream.
//
// An equal stream id all but proves that (see twin.go), and a different one does not disprove it.
// The id comes from the
// creation time. That changes when a stream is restored, and on a lone server before 2.14 it
// can move at a restart. So a different id is a reason to compare the hop with the stream's own message.
type Incarnation struct {
	stream connector.Stream

	mu sync.Mutex
	// others holds what is known of other ids.
	others map[string]*evidence
	// routes holds what is known of hops that have the stream's own id.
	routes map[route]routeEvidence
	// inheritedTo is the last sequence from before the stream's creation time, once that has been asked.
	inheritedTo *uint64
}

type evidence struct {
	settled, same bool
	looks         int
}

// NewIncarnation describes stream. formerly lists the ids that it is known to have had, with spaces between.
func NewIncarnation(stream connector.Stream, formerly string) *Incarnation {
	i := &Incarnation{stream: stream, others: map[string]*evidence{}, routes: map[route]routeEvidence{}}
	for id := range strings.FieldsSeq(formerly) {
		i.others[id] = &evidence{settled: true, same: true}
	}
	return i
}

// Inherited reports whether a stream holds messages from before its creation time, as one does that is restored or mirrors another.
func Inherited(stream connector.Stream) bool {
	state := &stream.Info.State
	return state.Msgs > 0 && state.FirstTime.Before(stream.Info.Created)
}

// CreationTimeMayMove reports whether a stream's server is one that can give it another creation time at a restart.
func CreationTimeMayMove(stream connector.Stream) bool {
	clustered := stream.Info.Cluster != nil && stream.Info.Cluster.RaftGroup != ""
	return !clustered && jsapi.Level(stream.Info) < jsapi.LevelBatches
}

// Gave reports whether the original of a copy is, or was, in this stream.
func (i *Incarnation) Gave(ctx context.Context, hop Hop) (bool, error) {
	if hop.SourceID == i.stream.ID {
		return true, nil
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.gave(ctx, hop, nil)
}

// Proves is [Incarnation.Gave], but checks a copy by the old tool against its original too. That takes a read each time.
func (i *Incarnation) Proves(ctx context.Context, hop Hop) (bool, error) {
	if gave, err := i.Gave(ctx, hop); !gave || hop.SourceID != "" {
		return gave, err
	}
	original, err := i.stream.Get(ctx, hop.Seq)
	if original == nil {
		return err == nil && hop.Seq <= i.stream.Info.State.LastSeq, err
	}
	return original.Time.UnixMilli() == hop.Millis, nil
}

// Had reports whether a message of another stream was once copied out of this one.
func (i *Incarnation) Had(ctx context.Context, m *connector.Message) (bool, error) {
	if len(m.RawHeader) == 0 {
		return false, nil
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	inDoubt := false
	for id := range streamIDs(m.RawHeader) {
		if string(id) == i.stream.ID {
			return i.hadUnderOwnID(ctx, m)
		}
		known := i.others[string(id)]
		inDoubt = inDoubt || known == nil || known.same || !known.settled
	}
	if !inDoubt || !i.mayHaveHadOtherIDs() {
		return false, nil
	}
	for hop := range hopsFrom(m.RawHeader, i.stream.Name()) {
		if gave, err := i.gave(ctx, hop, m); gave || err != nil {
			return gave, err
		}
	}
	return false, nil
}

func (i *Incarnation) mayHaveHadOtherIDs() bool {
	return len(i.others) > 0 || Inherited(i.stream) || CreationTimeMayMove(i.stream)
}

// Postdates reports whether the stream's creation time is later than the original of a copy.
func (i *Incarnation) Postdates(hop Hop) bool { return hop.Millis < i.stream.Info.Created.UnixMilli() }

// RulesOut reports whether [Incarnation.Gave] would say no without reading a message.
func (i *Incarnation) RulesOut(ctx context.Context, hop Hop) (bool, error) {
	if hop.SourceID == i.stream.ID {
		return false, nil
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.rulesOut(ctx, hop)
}

func (i *Incarnation) rulesOut(ctx context.Context, hop Hop) (bool, error) {
	known := i.others[hop.SourceID]
	settled := known != nil && known.settled
	switch {
	case settled && !known.same:
		return true, nil
	case i.Postdates(hop):
		// What a restore has lost is not this stream's, though its sequence may be in use again.
		inheritedTo, err := i.lastInherited(ctx)
		return hop.Seq > inheritedTo, err
	}
	return !settled && hop.SourceID != "" && !CreationTimeMayMove(i.stream), nil
}

// gave compares the body too, if it is given the copy.
func (i *Incarnation) gave(ctx context.Context, hop Hop, copied *connector.Message) (bool, error) {
	if ruledOut, err := i.rulesOut(ctx, hop); ruledOut || err != nil {
		return false, err
	}
	if known := i.others[hop.SourceID]; known != nil && known.settled {
		return true, nil
	}
	if hop.SourceID == "" { // the old tool's copies do not say which incarnation they are of
		return !i.Postdates(hop) || Inherited(i.stream), nil
	}

	original, err := i.stream.Get(ctx, hop.Seq)
	if err != nil {
		return false, fmt.Errorf("reading stream %s: %w", i.stream.Name(), err)
	}
	same := i.Postdates(hop) && Inherited(i.stream)
	if original != nil {
		same = original.Time.UnixMilli() == hop.Millis && (copied == nil || bytes.Equal(original.Data, copied.Data))
	}
	i.weigh(hop.SourceID, same, original != nil && original.Time.UnixMilli() != hop.Millis)
	return same, nil
}

// weigh settles an id once it is refuted, or once enough looks in a row agree.
// One match is not enough: two sites may store the same thing in the same millisecond.
func (i *Incarnation) weigh(id string, same, refuted bool) {
	known := i.others[id]
	if known == nil || known.same != same {
		known = &evidence{same: same}
		i.others[id] = known
	}
	known.looks++
	known.settled = refuted || known.looks >= enoughLooks
}

func (i *Incarnation) lastInherited(ctx context.Context) (uint64, error) {
	if i.inheritedTo == nil {
		first, err := i.stream.SeqAt(ctx, i.stream.Info, i.stream.Info.Created)
		if err != nil {
			return 0, fmt.Errorf("reading stream %s: %w", i.stream.Name(), err)
		}
		i.inheritedTo = new(first - 1)
	}
	return *i.inheritedTo, nil
}
