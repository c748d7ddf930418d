package provenance

import (
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Before 2.15 a restored stream keeps its creation time, so all that were seeded from one
// backup have one id. There a hop with a stream's id is compared with that stream's own message.

// route is the site and the flow that made a hop. One route reads one stream.
type route struct{ site, flow string }

// routeEvidence is what looks have shown of whether a route reads this stream or its twin.
type routeEvidence struct {
	// own counts the looks in a row that found this stream.
	own int
	// twinUntil is the time of the last look that found a twin, in Unix ms.
	// Later hops are looked at again, since the stream may only have lost its newest messages.
	twinUntil int64
}

// hadUnderOwnID is [Incarnation.Had] for a message that has a hop with the stream's id.
func (i *Incarnation) hadUnderOwnID(ctx context.Context, m *connector.Message) (bool, error) {
	if jsapi.Level(i.stream.Info) >= jsapi.LevelNewTimeOnRestore {
		return true, nil
	}
	looked := false
	for hop := range hopsFrom(m.RawHeader, i.stream.Name()) {
		if hop.SourceID != i.stream.ID {
			continue
		}
		looked = true
		if own, err := i.isOwn(ctx, hop); own || err != nil {
			return own, err
		}
	}
	return !looked, nil
}

func (i *Incarnation) isOwn(ctx context.Context, hop Hop) (bool, error) {
	by := route{hop.Site, hop.Flow}
	known := i.routes[by]
	if known.own >= enoughLooks || hop.Millis < known.twinUntil {
		return known.own >= enoughLooks, nil
	}
	info, err := i.stream.Current(ctx)
	if err != nil {
		return false, err
	}
	original, err := i.stream.Get(ctx, hop.Seq)
	if err != nil {
		return false, fmt.Errorf("reading stream %s: %w", i.stream.Name(), err)
	}
	own := hop.Seq <= info.State.LastSeq // it may have been removed
	if original != nil {
		isItsCopy := hasRoute(original, i.stream.Name(), by)
		own = original.Time.UnixMilli() == hop.Millis && !isItsCopy
	}
	if own {
		known.own++
	} else {
		known = routeEvidence{twinUntil: info.TimeStamp.UnixMilli()}
	}
	i.routes[by] = known
	return own, nil
}

func hasRoute(m *connector.Message, stream string, by route) bool {
	for hop := range hopsFrom(m.RawHeader, stream) {
		if (route{hop.Site, hop.Flow}) == by {
			return true
		}
	}
	return false
}

// Loops reports whether a message of source has been in target before, or is going round a ring.
func Loops(ctx context.Context, m *connector.Message, source, target *Incarnation) (bool, error) {
	if len(m.RawHeader) == 0 {
		return false, nil
	}
	if round, err := source.CameRound(ctx, m); round || err != nil {
		return round, err
	}
	return target.Had(ctx, m)
}

// CameRound reports whether a message of this stream has left it, and come back by way of another.
func (i *Incarnation) CameRound(ctx context.Context, m *connector.Message) (bool, error) {
	if !leftEarlier(m.RawHeader, i.stream.ID) {
		return false, nil
	}
	return i.Had(ctx, m)
}
