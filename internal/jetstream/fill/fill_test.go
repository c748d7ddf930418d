package fill

import (
	"testing"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestFillKeepsGapsAndConsumers(t *testing.T) {
	t.Parallel()
	for _, storage := range []js.StorageType{js.FileStorage, js.MemoryStorage} {
		s := newScene(t, natstest.Server(t), natstest.Server(t))
		stream := s.from.Stream(js.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Storage: storage})
		s.from.Fill("s.a", 1, 100, 100_000)
		s.from.Publish("s.b", nats.Header{"Key": {"value"}}, nil)
		s.from.Fill("s.a", 102, 103, 10)
		for _, seq := range []uint64{1, 2, 50, 103} {
			natstest.Must(t, stream.DeleteMsg(t.Context(), seq))
		}
		c, err := stream.CreateConsumer(t.Context(), js.ConsumerConfig{Durable: "app"})
		natstest.Must(t, err)
		m, err := c.Next()
		natstest.Must(t, err)
		natstest.Must(t, m.DoubleAck(t.Context()))
		s.fill("S")
		if storage == js.FileStorage {
			s.restartTarget()
		}
		s.expectSame("S")
		c, err = s.to.JS.Consumer(t.Context(), "S", "app")
		natstest.Must(t, err)
		if floor := c.CachedInfo().AckFloor.Stream; floor != 3 {
			t.Errorf("the consumer's floor is %d, want 3", floor)
		}
	}
}
