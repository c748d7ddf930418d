package jetstream

import (
	"log/slog"
	"testing"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/buffer"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Another process may copy a key, and a client overwrite it, between opening the source and searching the target.
func TestCopyThatIsNewerThanTheReaderIsNotTakenForARestore(t *testing.T) {
	site, conns := natstest.Server(t), natsconn.NewPool("test", nil)
	t.Cleanup(conns.Close)
	site.Stream(js.StreamConfig{Name: "S", Subjects: []string{"s.*"}, MaxMsgsPerSubject: 1})
	site.Publish("s.a", nil, nil)
	env := connector.Env{Logger: slog.New(slog.DiscardHandler), Flow: config.Flow{Name: "F", Stream: "S", SourceURL: site.URL()}}
	opened, err := NewSource(env, Options{Conns: conns, Buffer: new(buffer.Pool).Join(), Observer: deaf{}}).Open(t.Context())
	natstest.Must(t, err)
	r := opened.(*reader)

	site.Publish("s.b", nil, nil)
	site.Publish("s.hot", nil, nil)
	m, err := r.stream.Last(t.Context(), "s.hot")
	natstest.Must(t, err)
	site.Publish("s.hot", nil, nil)
	if got, err := r.locate(t.Context(), pointOf(m), r.id); got != pointOf(m) || err != nil {
		t.Errorf("located %v at %v, %v", pointOf(m), got, err)
	}
	natstest.Must(t, r.Close(t.Context()))
}
