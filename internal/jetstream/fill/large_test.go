//go:build integration

package fill

import (
	"testing"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// It is an integration test because the race detector takes minutes over so much data.
func TestIntegrationLargeNoiseIsReadByAScan(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t))
	stream := s.from.Stream(js.StreamConfig{Name: "S"})
	s.from.Fill("S", 1, 140, 1_000_000)
	natstest.Must(t, stream.DeleteMsg(t.Context(), 140))
	s.acknowledge(s.consumer("S", js.ConsumerConfig{Durable: "app"}), 2)
	job := s.job("S")
	if !isFasterByScan(t.Context(), job.Source, job.SourceInfo) {
		t.Error("a snapshot would be taken")
	}
	natstest.Must(t, job.Run(t.Context()))
	s.to.Expect("S", "", 1, 139)
	s.expectNext("S", "app", 3)
}
