package demo

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestCompare(t *testing.T) {
	holding := func(t *testing.T, bodies string) *site {
		s, err := startSite(t.Context(), "test")
		natstest.Must(t, err)
		t.Cleanup(s.stop)
		_, err = s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S"})
		natstest.Must(t, err)
		for body := range strings.FieldsSeq(bodies) {
			_, err := s.js.Publish(t.Context(), "S", []byte(body))
			natstest.Must(t, err)
		}
		return s
	}
	for copied, match := range map[string]bool{"a b c": true, "a c b": false, "a b x": false, "a b c c": false} {
		t.Run(copied, func(t *testing.T) {
			t.Parallel()
			count, err := compare(t.Context(), holding(t, "a b c"), holding(t, copied), "S")
			if match && (err != nil || count != 3) || !match && (err == nil || !strings.Contains(err.Error(), "differ")) {
				t.Errorf("compare = %d, %v", count, err)
			}
		})
	}
}
