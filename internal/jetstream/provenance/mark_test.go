package provenance

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
)

// These values are on stored copies. A release that gives others cannot resume from them.
func TestTheStoredFormatIsFixed(t *testing.T) {
	flow := NewFlow("EAST", "P1", "ORDERS")
	m := &connector.Message{Position: connector.Position{Seq: 42}, Time: time.UnixMilli(1798870432123), Part: 2, Parts: 3}
	mark := PartMark(flow.Mark(StreamID("ORDERS", time.Unix(1798870000, 5)), "abcdefg"), m)
	if want := "sFuMAA_H8dBWabcdefg 2/3"; mark != want {
		t.Errorf("mark %q, want %q", mark, want)
	}
	if got, want := string(flow.AppendSource(nil, m)), "ORDERS 42 EAST P1 1798870432123"; got != want {
		t.Errorf("source %q, want %q", got, want)
	}
}

func TestAStampIsReadBackByItsOwnFlowAlone(t *testing.T) {
	name := rapid.StringMatching(`[A-Za-z0-9_-]{1,6}`)
	rapid.Check(t, func(t *rapid.T) {
		names := [3]string{name.Draw(t, "site"), name.Draw(t, "flow"), name.Draw(t, "stream")}
		others := [3]string{name.Draw(t, "site"), name.Draw(t, "flow"), names[2]}
		flow, other := NewFlow(names[0], names[1], names[2]), NewFlow(others[0], others[1], others[2])
		want := Stamp{
			Seq: rapid.Uint64Min(1).Draw(t, "seq"), Millis: rapid.Int64Range(0, 1<<42).Draw(t, "time"),
			StreamID: StreamID(names[2], time.Unix(0, rapid.Int64().Draw(t, "created"))),
			BatchID:  rapid.StringMatching(`[A-Za-z0-9_-]{7}`).Draw(t, "batch"),
			Parts:    rapid.Uint16().Draw(t, "parts"),
		}
		want.Part = min(want.Parts, 1)
		m := &connector.Message{Position: connector.Position{Seq: want.Seq}, Time: time.UnixMilli(want.Millis), Part: want.Part, Parts: want.Parts}
		header := connector.Header{
			SourceHeader: {"UP 1 FAR FAR 1", string(flow.AppendSource(nil, m))},
			MarkHeader:   {"1234567abcdeABCDEFG", PartMark(flow.Mark(want.StreamID, want.BatchID), m)},
		}

		if got, ok := flow.Stamp(header); !ok || got != want {
			t.Fatalf("read %+v, %v; want %+v", got, ok, want)
		}
		if _, ok := other.Stamp(header); ok != (names == others) {
			t.Fatalf("%v took a copy of %v for its own", others, names)
		}
		if !HasBeenIn(header, want.StreamID) || !HasBeenIn(header, "1234567") || HasBeenIn(header, "") {
			t.Fatalf("wrong about where %v has been", header)
		}
	})
}

func TestAnEarlierHopsMarkOnTheOldToolsCopyIsNotOurs(t *testing.T) {
	got, ok := NewFlow("EAST", "P1", "ORDERS").Stamp(connector.Header{SourceHeader: {"ORDERS 7 EAST P1 99"}, MarkHeader: {"1234567abcdeABCDEFG"}})
	if want := (Stamp{Seq: 7, Millis: 99}); !ok || got != want {
		t.Fatalf("read %+v, %v; want %+v", got, ok, want)
	}
}

func FuzzStamp(f *testing.F) {
	flow := NewFlow("EAST", "P1", "ORDERS")
	f.Add("ORDERS 7 EAST P1 99", flow.Mark("1234567", "abcdefg")+" 1/2 later")
	f.Add("ORDERS  EAST P1 ", flow.Mark("1234567", "a.b.c.>"))
	f.Fuzz(func(t *testing.T, source, mark string) {
		stamp, ok := flow.Stamp(connector.Header{SourceHeader: {source}, MarkHeader: {mark}})
		if ok && stamp.Seq == 0 || !ok && stamp != (Stamp{}) {
			t.Fatalf("read %+v, %v", stamp, ok)
		}
		for _, c := range []byte(stamp.BatchID) {
			if c <= ' ' || c == '.' || c == '*' || c == '>' {
				t.Fatalf("batch id %q is no token of a subject", stamp.BatchID)
			}
		}
	})
}
