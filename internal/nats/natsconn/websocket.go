package natsconn

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"sync/atomic"

	"github.com/coder/websocket"
)

// safeFrame is the size of frames until the server has told its max_payload.
const safeFrame = 512

var maxPayloadField = regexp.MustCompile(`"max_payload":([0-9]+),`)

// webSocket replaces nats.go's, whose frames suit no backlog. That one hangs up on a frame of
// over eight times max_payload, and a server puts all that is waiting in one. It does the same
// itself, and a server drops a client whose frame inflates past max_payload.
type webSocket struct {
	net.Conn
	tcp net.Conn
	// frame is the most to put in one; 0 until the server's INFO has been read.
	frame atomic.Int64
}

func (t *transport) upgrade(ctx context.Context, tcp net.Conn, address string) (net.Conn, error) {
	endpoint := url.URL{Scheme: "ws", Host: address, Path: t.configured(address).Path}
	client := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return tcp, nil }}
	if t.secure != nil {
		settings, err := t.secure()
		if err != nil {
			return nil, err
		}
		settings.ServerName = t.certifiedName(address)
		endpoint.Scheme, client.TLSClientConfig = "wss", settings
	}
	compression := websocket.CompressionDisabled
	if t.compress {
		compression = websocket.CompressionNoContextTakeover
	}
	ws, _, err := websocket.Dial(ctx, endpoint.String(), &websocket.DialOptions{ //nolint:bodyclose // the body is the WebSocket
		HTTPClient: &http.Client{
			Transport:     client,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		CompressionMode: compression,
	})
	if err != nil {
		return nil, err
	}
	return &webSocket{Conn: websocket.NetConn(context.WithoutCancel(ctx), ws, websocket.MessageBinary), tcp: tcp}, nil
}

func (s *webSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if s.frame.Load() == 0 {
		frame := int64(safeFrame)
		if field := maxPayloadField.FindSubmatch(p[:n]); field != nil {
			frame, _ = strconv.ParseInt(string(field[1]), 10, 64)
		}
		s.frame.Store(frame)
	}
	return n, err
}

func (s *webSocket) Write(p []byte) (int, error) {
	frame, written := int(max(s.frame.Load(), safeFrame)), 0
	for written < len(p) {
		n, err := s.Conn.Write(p[written:min(len(p), written+frame)])
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Close ends the TCP connection first, so that it does not wait for a stuck server's farewell.
func (s *webSocket) Close() error {
	err := s.tcp.Close()
	_ = s.Conn.Close()
	return err
}
