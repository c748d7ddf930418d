package replica

import (
	"errors"
	"testing"

	js "github.com/nats-io/nats.go/jetstream"
)

func FuzzState(f *testing.F) {
	f.Add(`{"v":1,"phase":"standby","source":"abcdefg","settings":{"name":"S","subjects":["a.>"],"max_age":5}}`)
	f.Add(`{"v":1,"phase":"standb","source":"abcdefg","settings":{"name":"S"}}`)
	f.Add(`{"v":2,"phase":7}`)
	holding := func(text string) *js.StreamConfig {
		return &js.StreamConfig{Name: "S", Metadata: map[string]string{stateKey: text}}
	}
	f.Fuzz(func(t *testing.T, text string) {
		state, err := StateOf(holding(text))
		if errors.Is(err, ErrNotReplica) == Is(holding(text)) {
			t.Fatalf("Is disagrees with %v", err)
		}
		if err != nil {
			return
		}
		if state.Phase != Filling && state.Phase != Standby && state.Phase != Promoting {
			t.Errorf("accepted the phase %q", state.Phase)
		}
		if again, err := StateOf(holding(state.String())); err != nil || again.String() != state.String() {
			t.Errorf("%s became %s: %v", state, again, err)
		}
	})
}
