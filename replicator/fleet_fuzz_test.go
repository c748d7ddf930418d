package replicator

import (
	"encoding/json"
	"slices"
	"testing"
	"time"
)

// Whatever two other nodes say, the fleet can be shown, and has every flow that this node expects.
func FuzzBulletins(f *testing.F) {
	f.Add([]byte(`{"host":"a","uptime":9,"flows":[{"stream":"S","name":"n","state":"copying","elected":true,"term":5}],"notices":["x"]}`),
		[]byte(`{"host":"a","flows":[{"stream":"S","name":"n","state":"standby","leader":"a","elected":true,"unfit":"down"}]}`), uint8(1))
	f.Fuzz(func(t *testing.T, first, second []byte, age uint8) {
		seen := []sighting{{id: "first"}, {id: "2", age: time.Duration(age) * time.Second}}
		if json.Unmarshal(first, &seen[0].bulletin) != nil || json.Unmarshal(second, &seen[1].bulletin) != nil {
			return
		}
		fleet := merge(seen, []FleetFlow{{FlowStatus: FlowStatus{Stream: "S", Name: "n"}}})
		shown := slices.ContainsFunc(fleet.Flows, func(f FleetFlow) bool { return f.Stream == "S" && f.Name == "n" })
		if _, err := json.Marshal(fleet); err != nil || !shown || fleet.Verdict == "" {
			t.Errorf("the fleet is %+v: %v", fleet, err)
		}
	})
}
