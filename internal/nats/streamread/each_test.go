package streamread

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestReadStartsAtATimeAndEndsThoughTheLastMessageIsGone(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	stored := site.Stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}})
	for _, subject := range []string{"s.a", "s.a", "s.b", "s.a"} {
		site.Publish(subject, nil, nil)
	}
	second, err := stored.GetMsg(t.Context(), 2)
	natstest.Must(t, err)
	natstest.Must(t, stored.DeleteMsg(t.Context(), 4))
	pool := natsconn.NewPool("test", nil)
	defer pool.Close()
	conn, err := pool.Get(t.Context(), config.Endpoint{URL: site.URL()})
	natstest.Must(t, err)

	for _, c := range []struct {
		selected connector.Range
		want     []uint64
	}{
		{connector.Range{}, []uint64{1, 2, 3}},
		{connector.Range{Since: second.Time}, []uint64{2, 3}},
		{connector.Range{Since: second.Time, Filter: "s.a"}, []uint64{2}},
		{connector.Range{Since: second.Time.Add(time.Hour)}, nil},
		{connector.Range{Since: second.Time.Add(time.Hour), Filter: "s.a"}, nil},
	} {
		var got []uint64
		natstest.Must(t, Read(t.Context(), jsapi.Stream{Conn: conn, Name: "S"}, c.selected, 4, func(m *connector.Message) error {
			got = append(got, m.Position.Seq)
			return nil
		}))
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v gives %v, want %v", c.selected, got, c.want)
		}
	}
}
