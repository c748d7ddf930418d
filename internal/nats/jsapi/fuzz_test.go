package jsapi

import (
	"encoding/json"
	"testing"
)

func FuzzAck(f *testing.F) {
	f.Add([]byte(`{"stream":"S","seq":4,"duplicate":true}`))
	f.Add([]byte(`{"type":"gap","seq":2}`))
	f.Add([]byte(`{"error":{"code":400,"err_code":10071,"description":"wrong last sequence: 3"},"stream":"S","seq":0}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		ack, err := DecodeAck("", body)
		if err != nil {
			return
		}
		var fields map[string]json.RawMessage
		if json.Unmarshal(body, &fields) != nil || ack.Type == FinalAck && ack.Stream == "" {
			t.Errorf("%q was taken for an ack", body)
		}
	})
}
