package provenance

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
)

func block(lines ...string) []byte {
	return []byte(header.Start + strings.Join(lines, header.End) + header.End + header.End)
}

func stored(raw []byte) *connector.Message { return &connector.Message{RawHeader: raw} }

// These values are on stored copies. A release that gives others cannot resume from them.
func TestTheStoredFormatIsFixed(t *testing.T) {
	names := NewNames("EAST", "P1", "ORDERS")
	m := &connector.Message{Position: connector.Position{Seq: 42}, Time: time.UnixMilli(1798870432123), Part: 2, Parts: 3}
	how := Sending{SourceID: StreamID("ORDERS", time.Unix(1798870000, 5)), BatchID: "abcdefg", Previous: 42, Round: 9}
	const want = "Choria-SR-Source: ORDERS 42 EAST P1 1798870432123\r\nSR-Copy: sFuMAA_H8dBWabcdefg 2/3 +0 r9\r\n"
	if got := names.AppendHeaders(nil, m, how); string(got) != want {
		t.Errorf("wrote %q, want %q", got, want)
	}

	firstRelease := names.CopyOf(stored(block("SR-Copy: sFuMAA_H8dBWabcdefg 2/3", "Choria-SR-Source: ORDERS 42 EAST P1 1798870432123")))
	hop := Hop{Site: "EAST", Flow: "P1", Seq: 42, Millis: 1798870432123, Part: 2, Parts: 3, Sending: Sending{SourceID: "sFuMAA_", BatchID: "abcdefg"}}
	if firstRelease == nil || firstRelease.Hop != hop {
		t.Errorf("read %+v, want %+v", firstRelease, hop)
	}
}

func TestACopyIsReadBackByItsOwnFlowAlone(t *testing.T) {
	name := rapid.StringMatching(`[A-Za-z0-9_-]{1,6}`)
	rapid.Check(t, func(t *rapid.T) {
		want := Hop{
			Site: name.Draw(t, "site"), Flow: name.Draw(t, "flow"), Verbatim: true,
			Seq: rapid.Uint64Min(1).Draw(t, "seq"), Millis: rapid.Int64Range(0, 1<<42).Draw(t, "time"), Parts: rapid.Uint16().Draw(t, "parts"),
		}
		want.Part = min(want.Parts, 1)
		want.Sending = Sending{
			SourceID: StreamID("S", time.Unix(0, rapid.Int64().Draw(t, "created"))), BatchID: rapid.StringMatching(`[A-Za-z0-9_-]{7}`).Draw(t, "batch"),
			Previous: rapid.Uint64Max(want.Seq).Draw(t, "previous"), Round: rapid.Uint64().Draw(t, "round"),
		}
		names := NewNames(want.Site, want.Flow, "S")
		m := &connector.Message{Position: connector.Position{Seq: want.Seq}, Time: time.UnixMilli(want.Millis), Part: want.Part, Parts: want.Parts}
		raw := []byte(header.Start + "Choria-SR-Source: UP 1 FAR FAR 1\r\nSR-Copy: 1234567abcdeABCDEFG\r\n")
		raw = append(names.AppendHeaders(raw, m, want.Sending), header.End...)

		if got := names.CopyOf(stored(raw)); got == nil || got.Hop != want {
			t.Fatalf("read %+v; want %+v", got, want)
		}
		other := NewNames(name.Draw(t, "other site"), name.Draw(t, "other flow"), "S")
		if taken := other.CopyOf(stored(raw)) != nil; taken != (other.site == want.Site && other.flow == want.Flow) {
			t.Fatalf("%v took a copy of %v for its own", other, names)
		}
		if !HasBeenIn(raw, want.SourceID) || !HasBeenIn(raw, "1234567") || HasBeenIn(raw, "") {
			t.Fatalf("wrong about where %q has been", raw)
		}
		if !leftEarlier(raw, "1234567") || leftEarlier(raw, want.SourceID) {
			t.Fatalf("wrong about where %q came round to", raw)
		}
	})
}

func TestAnEarlierHopsIDsOnTheOldToolsCopyAreNotOurs(t *testing.T) {
	got := NewNames("EAST", "P1", "ORDERS").CopyOf(stored(block("Choria-SR-Source: ORDERS 7 EAST P1 99", "SR-Copy: 1234567abcdeABCDEFG")))
	if want := (Hop{Site: "EAST", Flow: "P1", Seq: 7, Millis: 99}); got == nil || got.Hop != want {
		t.Fatalf("read %+v; want %+v", got, want)
	}
}

func withHop(raw []byte, names Names, streamID string, seq uint64) []byte {
	return names.AppendHeaders(raw, &connector.Message{Position: connector.Position{Seq: seq}}, Sending{SourceID: streamID, BatchID: "batch00"})
}

func TestSeqInFindsEachHopPastTheOldTools(t *testing.T) {
	raw := withHop([]byte(header.Start), NewNames("A", "a", "ORDERS"), "aaaaaaa", 1)
	raw = header.AppendLine(raw, SourceHeader, "ORDERS 2 B b 0")
	raw = withHop(raw, NewNames("C", "c", "ORDERS"), "ccccccc", 3)
	for id, want := range map[string]uint64{"aaaaaaa": 1, "bbbbbbb": 0, "ccccccc": 3} {
		if got := SeqIn(raw, "ORDERS", id); got != want {
			t.Errorf("the sequence in %s is %d, want %d", id, got, want)
		}
	}
}

func TestAReplayIsNotTheFlowsCopy(t *testing.T) {
	raw := withHop([]byte(header.Start), NewReplays("A", "a", "ORDERS"), "aaaaaaa", 1)
	_, named := LastHop(raw, "ORDERS")
	if named || NewNames("A", "a", "ORDERS").CopyOf(stored(raw)) != nil || !HasBeenIn(raw, "aaaaaaa") {
		t.Errorf("%q is taken for the flow's", raw)
	}
}

func FuzzHop(f *testing.F) {
	names := NewNames("EAST", "P1", "ORDERS")
	f.Add("ORDERS 7 EAST P1 99", "1234567"+names.ID()+"abcdefg 1/2 +3 r4 later")
	f.Add("ORDERS  EAST P1 ", "1234567"+names.ID()+"a.b.c.>")
	f.Fuzz(func(t *testing.T, source, ids string) {
		raw := block(SourceHeader+": "+source, CopyHeader+": "+ids)
		c := names.CopyOf(stored(raw))
		if c == nil {
			return
		}
		if c.Seq == 0 || c.Previous > c.Seq || strings.ContainsAny(c.BatchID, " \t\r\n.*>") {
			t.Fatalf("read %+v", c)
		}
		if hop, ok := LastHop(raw, "ORDERS"); !ok || hop != c.Hop {
			t.Fatalf("the last hop is %+v, and the copy %+v", hop, c)
		}
	})
}
