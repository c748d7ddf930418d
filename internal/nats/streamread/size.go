package streamread

import (
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// Size is about what m takes in its stream, even if it was read without its body.
func Size(m *connector.Message) int {
	body := len(m.Data)
	if sizes := m.Header[nats.MsgSize]; body == 0 && len(sizes) > 0 {
		body, _ = strconv.Atoi(sizes[len(sizes)-1]) // the server's own comes last
	}
	return body + provenance.WireSize(m.Header)
}
