package migrate

import (
	"bytes"
	"runtime"
	"testing"

	"github.com/nats-io/nats-server/v2/server/archive"

	"github.com/streamreplicator/sr/connector"
)

func FuzzArchive(f *testing.F) {
	for _, claimed := range []int64{2, 1 << 29} {
		var seed bytes.Buffer
		w := archive.NewWriter(&seed) // it refuses to go on after the false length, which cuts that seed short
		_ = w.WriteHeader(&archive.Header{Name: "state.json"})
		_ = w.WriteHeader(&archive.Header{Name: "a", Sequence: 7, HeaderSize: 1, PayloadSize: claimed})
		_, _ = w.Write([]byte("hbb"))
		_ = w.WriteHeader(&archive.Header{})
		f.Add(seed.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		read := 0
		_ = decodeArchive(archive.NewReader(bytes.NewReader(data)), func(m *connector.Message) error {
			read += len(m.Subject) + len(m.RawHeader) + len(m.Data)
			return nil
		})
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; read > len(data) || allocated > 64<<20 {
			t.Errorf("%d bytes gave %d, and took %d of memory", len(data), read, allocated)
		}
	})
}
