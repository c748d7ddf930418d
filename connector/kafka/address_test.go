package kafka

import (
	"net"
	"slices"
	"testing"
)

func TestBrokerLists(t *testing.T) {
	for _, list := range []string{"kafka://a,[::1]:1", "KAFKA://u:p@a:9092/ , kafka://[::1]:1", "kafka+tls://a,[::1]:1?insecure"} {
		if at, err := parseAddress(list); err != nil || !slices.Equal(at.brokers, []string{"a:9092", "[::1]:1"}) {
			t.Errorf("%s gave %v, %v", list, at.brokers, err)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add("kafka+tls://u:p@a:1,b?insecure=true")
	f.Add("kafka://[::1],,")
	f.Add("kafka://0]0")
	f.Fuzz(func(t *testing.T, raw string) {
		at, err := parseAddress(raw)
		if err != nil {
			return
		}
		for _, broker := range at.brokers {
			if _, _, err := net.SplitHostPort(broker); err != nil {
				t.Errorf("%q gave the broker %q", raw, broker)
			}
		}
	})
}
