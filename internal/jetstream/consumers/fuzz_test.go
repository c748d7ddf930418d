package consumers

import (
	"encoding/json"
	"testing"

	js "github.com/nats-io/nats.go/jetstream"
)

func FuzzForReplica(f *testing.F) {
	f.Add([]byte(`{"durable_name":"app","num_replicas":3,"inactive_threshold":5000,"pause_until":"2030-01-01T00:00:00Z","metadata":{"a":"b"}}`))
	f.Add([]byte(`{"name":"ephemeral"}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		standby, err := ForReplica(raw, &js.StreamConfig{Replicas: 3}, &js.StreamConfig{Replicas: 1})
		if err != nil || standby == nil {
			return
		}
		var settings map[string]json.RawMessage
		if err := json.Unmarshal(standby, &settings); err != nil || settings["inactive_threshold"] != nil || settings["pause_until"] != nil {
			t.Errorf("%s became %s: %v", raw, standby, err)
		}
	})
}
