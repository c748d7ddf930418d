package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/streamreplicator/sr/replicator"
)

func FuzzStatusTable(f *testing.F) {
	f.Add([]byte(`{"verdict":"1 failed","nodes":[{"name":"a\u001b[2J","age_seconds":9}],"notices":[{"node":"a","text":"x"}],` +
		`"flows":[{"stream":"S","name":"n","state":"retrying","node":"a","copied":5,"last_error":"no\rroom","retry_in_seconds":2}]}`))
	f.Fuzz(func(t *testing.T, answer []byte) {
		var fleet replicator.Fleet
		if json.Unmarshal(answer, &fleet) != nil {
			return
		}
		var out strings.Builder
		err := printFleet(&out, "EAST", &fleet, time.Unix(0, 0))
		if err != nil || strings.ContainsFunc(out.String(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
			t.Errorf("the terminal got %q: %v", out.String(), err)
		}
	})
}
