package copies_test

import (
	"strings"
	"testing"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/copies"
)

func hop(header connector.Header, flow copies.Flow, streamID string, seq uint64) {
	m := &connector.Message{Position: connector.Position{Seq: seq}}
	header[copies.SourceHeader] = append(header[copies.SourceHeader], string(flow.AppendSource(nil, m)))
	if streamID != "" {
		header[copies.MarkHeader] = append(header[copies.MarkHeader], flow.Mark(streamID, "batch00"))
	}
}

func TestSeqInFindsEachHopPastTheOldTools(t *testing.T) {
	header := connector.Header{}
	hop(header, copies.NewFlow("A", "a", "ORDERS"), "aaaaaaa", 1)
	hop(header, copies.NewFlow("B", "b", "ORDERS"), "", 2)
	hop(header, copies.NewFlow("C", "c", "ORDERS"), "ccccccc", 3)
	for id, want := range map[string]uint64{"aaaaaaa": 1, "bbbbbbb": 0, "ccccccc": 3} {
		if got := copies.SeqIn(header, "ORDERS", id); got != want {
			t.Errorf("the sequence in %s is %d, want %d", id, got, want)
		}
	}
}

func TestAReplayIsNotTheFlowsCopy(t *testing.T) {
	header := connector.Header{}
	hop(header, copies.NewReplays("A", "a", "ORDERS"), "aaaaaaa", 1)
	_, stamped := copies.NewFlow("A", "a", "ORDERS").Stamp(header)
	if _, named := copies.LastHop(header, "ORDERS"); stamped || named || !copies.HasBeenIn(header, "aaaaaaa") {
		t.Errorf("stamped %v and named %v: %v", stamped, named, header)
	}
}

func FuzzLastHop(f *testing.F) {
	f.Add("ORDERS 7 EAST out 1798870432000", "aaaaaaabbbbbccccccc")
	f.Add("    ", "")
	f.Fuzz(func(t *testing.T, source, mark string) {
		header := connector.Header{copies.SourceHeader: {source}, copies.MarkHeader: {mark}}
		stream, _, _ := strings.Cut(source, " ")
		if hop, ok := copies.LastHop(header, stream); ok && hop.Seq == 0 {
			t.Errorf("%q is a hop with no sequence", source)
		}
		if copies.SeqIn(header, stream, "aaaaaaa") > 0 && mark[:7] != "aaaaaaa" {
			t.Errorf("%q with the mark %q has been in another stream", source, mark)
		}
	})
}
