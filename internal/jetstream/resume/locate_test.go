package resume

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
)

// timeline is a stream that has only sequences and times, in order.
type timeline struct {
	connector.Log
	points  []checkpoint.Point
	created time.Time
	mirror  *js.StreamSource
}

func (l timeline) info() *js.StreamInfo {
	first, last := l.points[0], l.points[len(l.points)-1]
	return &js.StreamInfo{Created: l.created, Config: js.StreamConfig{Mirror: l.mirror}, State: js.StreamState{
		Msgs: uint64(len(l.points)), FirstSeq: first.Seq, FirstTime: time.UnixMilli(first.Millis), LastSeq: last.Seq, LastTime: time.UnixMilli(last.Millis),
	}}
}

func (l timeline) open() connector.Stream { return connector.Stream{Log: l, Info: l.info()} }

func (l timeline) Describe(context.Context) (*js.StreamInfo, error) { return l.info(), nil }

func (l timeline) Get(_ context.Context, seq uint64) (*connector.Message, error) {
	for _, p := range l.points {
		if p.Seq == seq {
			return &connector.Message{Position: connector.Position{Seq: seq}, Time: time.UnixMilli(p.Millis)}, nil
		}
	}
	return nil, nil
}

func (l timeline) SeqAt(_ context.Context, info *js.StreamInfo, t time.Time) (uint64, error) {
	for _, p := range l.points {
		if p.Millis >= t.UnixMilli() {
			return min(p.Seq, info.State.LastSeq+1), nil
		}
	}
	return info.State.LastSeq + 1, nil
}

func pointsAt(seqs ...uint64) (points []checkpoint.Point) {
	for _, seq := range seqs {
		points = append(points, pointAt(seq))
	}
	return points
}

func TestLocate(t *testing.T) {
	type point = checkpoint.Point
	reused := slices.Concat(pointsAt(1, 2), []point{{Seq: 3, Millis: 90_000}, {Seq: 4, Millis: 91_000}})
	restoredAt := time.UnixMilli(80_000)
	for name, c := range map[string]struct {
		source  timeline
		copied  point
		related bool
		want    point
	}{
		"it is there":                           {timeline{points: pointsAt(3, 4, 5)}, pointAt(4), true, pointAt(4)},
		"its time proves a stream of a new id":  {timeline{points: pointsAt(3, 4, 5)}, pointAt(4), false, pointAt(4)},
		"it has expired":                        {timeline{points: pointsAt(8, 9)}, pointAt(4), true, pointAt(4)},
		"it was deleted":                        {timeline{points: pointsAt(3, 5)}, pointAt(4), true, pointAt(4)},
		"a restore lost it":                     {timeline{points: pointsAt(1, 2)}, pointAt(4), true, point{Seq: 2}},
		"a restore reused its sequence":         {timeline{points: reused}, pointAt(4), true, point{Seq: 2}},
		"old messages show a restore":           {timeline{points: reused, created: restoredAt}, pointAt(4), false, point{Seq: 2}},
		"a new stream has its sequence":         {timeline{points: reused[2:]}, pointAt(4), false, point{}},
		"a new stream is shorter":               {timeline{points: reused[2:]}, pointAt(9), false, point{}},
		"an older message has its sequence":     {timeline{points: pointsAt(3, 4)}, point{Seq: 4, Millis: 4001}, true, point{}},
		"with no time, it is at most the end":   {timeline{points: pointsAt(1, 2)}, point{Seq: 4}, true, point{Seq: 2}},
		"with no time, it proves no new stream": {timeline{points: pointsAt(3, 4)}, point{Seq: 4}, false, point{}},
	} {
		if got, err := Locate(t.Context(), c.source.open(), c.copied, c.related); err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
}

func TestACopyNewerThanTheReadersViewIsNoRestore(t *testing.T) {
	for name, now := range map[string][]checkpoint.Point{"held": pointsAt(1, 2, 3, 4), "deleted": pointsAt(1, 2, 5), "expired": pointsAt(5)} {
		source := timeline{points: pointsAt(1, 2)}.open()
		source.Log = timeline{points: now}
		if got, err := Locate(t.Context(), source, pointAt(4), true); err != nil || got != pointAt(4) {
			t.Errorf("with the original %s: got %+v, %v", name, got, err)
		}
	}
}

func TestLocateFailsWhereItCannotTellYet(t *testing.T) {
	recreated := timeline{points: pointsAt(1, 2)}.open()
	recreated.Log = timeline{points: pointsAt(1), created: time.UnixMilli(1)}
	for words, source := range map[string]connector.Stream{
		"was recreated": recreated,
		"catch up":      timeline{points: pointsAt(1, 2), mirror: &js.StreamSource{}}.open(),
	} {
		if got, err := Locate(t.Context(), source, pointAt(4), true); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %+v, %v; want %q", got, err, words)
		}
	}
}
