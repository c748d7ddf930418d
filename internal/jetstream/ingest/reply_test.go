package ingest

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

func TestARefIsReadBack(t *testing.T) {
	idChar := rapid.RuneFrom([]rune("Az09-_"))
	rapid.Check(t, func(t *rapid.T) {
		ref := Ref{Seq: rapid.Uint64Max(Impossible).Draw(t, "seq"), Op: rapid.SampledFrom([]Op{Plain, Open, Append, Commit, End, Ping}).Draw(t, "op")}
		if ref.Op != Plain {
			ref.Batch = batchID(rapid.StringOfN(idChar, PrefixLen, PrefixLen, -1).Draw(t, "prefix"), rapid.Uint16().Draw(t, "batch"))
			ref.AckEvery = rapid.IntRange(1, 128).Draw(t, "ack every")
			if size := len(ref.Append(nil)); size > MaxBatchRef {
				t.Fatalf("%+v takes %d bytes", ref, size)
			}
			ref.Probes = rapid.Uint64().Draw(t, "probes")
		}
		text := string(ref.Append(nil))
		if got, ok := ParseRef(text); !ok || got != ref {
			t.Fatalf("%+v came back from %s as %+v, %v", ref, text, got, ok)
		}
	})
}

func TestWhatIsNoRefIsRefused(t *testing.T) {
	for _, text := range []string{"", "x", "-1", "1.2", "short.1.fail.1.0.$FI", "AAAAAAA.1.fail.x.0.$FI", "AAAAAAA.1.fail.1..$FI", "AAAAAAA.1.fail.1.0"} {
		if ref, ok := ParseRef(text); ok {
			t.Errorf("%q gives %+v", text, ref)
		}
	}
}

func TestBatchIDsDifferUntilTheyWrap(t *testing.T) {
	seen := map[string]bool{}
	for n := range uint16(4096) {
		id := batchID("AAAAA", n)
		if seen[id] || len(id) != provenance.BatchIDLen {
			t.Fatalf("batch %d is %q", n, id)
		}
		seen[id] = true
	}
}
