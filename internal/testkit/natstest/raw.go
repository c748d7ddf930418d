package natstest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// PublishRaw sends a message whose header block is exactly these bytes, which the client
// library would tidy or refuse. It has no reply subject, so nothing says that it was stored.
func (s *Site) PublishRaw(subject, block string, data []byte) {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Nodes[0].Addr)
	Must(s.t, err)
	defer conn.Close()
	Must(s.t, conn.SetDeadline(time.Now().Add(Patience)))
	_, err = fmt.Fprintf(conn, "CONNECT {\"verbose\":false,\"headers\":true}\r\nHPUB %s %d %d\r\n%s%s\r\nPING\r\n",
		subject, len(block), len(block)+len(data), block, data)
	Must(s.t, err)
	for replies := bufio.NewReader(conn); ; {
		line, err := replies.ReadString('\n')
		Must(s.t, err)
		if strings.HasPrefix(line, "-ERR") {
			s.t.Fatalf("publishing to %s: %s", subject, line)
		}
		if line == "PONG\r\n" {
			return
		}
	}
}

// Raw is a stored message, with its header block as the server holds it.
func (s *Site) Raw(stream string, seq int) *server.StoredMsg {
	s.t.Helper()
	reply, err := s.Conn.Request(fmt.Sprintf(server.JSApiMsgGetT, stream), fmt.Appendf(nil, `{"seq":%d}`, seq), Patience)
	Must(s.t, err)
	var response server.JSApiMsgGetResponse
	Must(s.t, json.Unmarshal(reply.Data, &response))
	Must(s.t, response.ToError())
	return response.Message
}
