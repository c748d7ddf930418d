package provenance_test

import (
	"strings"
	"testing"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

func hop(header connector.Header, flow provenance.Flow, streamID string, seq uint64) {
	m := &connector.Message{Position: connector.Position{Seq: seq}}
	header[provenance.SourceHeader] = append(header[provenance.SourceHeader], string(flow.AppendSource(nil, m)))
	if streamID != "" {
		header[provenance.MarkHeader] = append(header[provenance.MarkHeader], flow.Mark(streamID, "batch00"))
	}
}

func TestSeqInFindsEachHopPastTheOldTools(t *testing.T) {
	header := connector.Header{}
	hop(header, provenance.NewFlow("A", "a", "ORDERS"), "aaaaaaa", 1)
	hop(header, provenance.NewFlow("B", "b", "ORDERS"), "", 2)
	hop(header, provenance.NewFlow("C", "c", "ORDERS"), "ccccccc", 3)
	for id, want := range map[string]uint64{"aaaaaaa": 1, "bbbbbbb": 0, "ccccccc": 3} {
		if got := provenance.SeqIn(header, "ORDERS", id); got != want {
			t.Errorf("the sequence in %s is %d, want %d", id, got, want)
		}
	}
}

func TestAReplayIsNotTheFlowsCopy(t *testing.T) {
	header := connector.Header{}
	hop(header, provenance.NewReplays("A", "a", "ORDERS"), "aaaaaaa", 1)
	_, stamped := provenance.NewFlow("A", "a", "ORDERS").Stamp(header)
	if _, named := provenance.LastHop(header, "ORDERS"); stamped || named || !provenance.HasBeenIn(header, "aaaaaaa") {
		t.Errorf("stamped %v and named %v: %v", stamped, named, header)
	}
}

func FuzzLastHop(f *testing.F) {
	f.Add("ORDERS 7 EAST out 1798870432000", "aaaaaaabbbbbccccccc")
	f.Add("    ", "")
	f.Fuzz(func(t *testing.T, source, mark string) {
		header := connector.Header{provenance.SourceHeader: {source}, provenance.MarkHeader: {mark}}
		stream, _, _ := strings.Cut(source, " ")
		if hop, ok := provenance.LastHop(header, stream); ok && hop.Seq == 0 {
			t.Errorf("%q is a hop with no sequence", source)
		}
		if provenance.SeqIn(header, stream, "aaaaaaa") > 0 && mark[:7] != "aaaaaaa" {
			t.Errorf("%q with the mark %q has been in another stream", source, mark)
		}
	})
}
