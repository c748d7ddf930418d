package natsconn

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

// script is a server that takes a login, and then does only what it is told:
// with no orders it does not even read.
type script struct{ then func(client net.Conn) }

func (s *script) InProcessConn() (net.Conn, error) {
	ours, theirs := net.Pipe()
	go func() {
		_, _ = io.WriteString(ours, `INFO {"max_payload":1048576,"headers":true,"proto":1}`+"\r\n")
		answerPing(ours)
		if s.then != nil {
			s.then(ours)
		}
	}()
	return theirs, nil
}

func answerPing(client net.Conn) {
	for lines := bufio.NewScanner(client); lines.Scan(); {
		if lines.Text() == "PING" {
			_, _ = io.WriteString(client, "PONG\r\n")
			return
		}
	}
}

func swallow(client net.Conn) { _, _ = io.Copy(io.Discard, client) }

// backlog sends one endless message, and so never a pong. Each of the watchdog's seconds sees a byte of it.
func backlog(client net.Conn) {
	done := make(chan struct{})
	go func() { swallow(client); close(done) }()
	_, _ = io.WriteString(client, "MSG x 1 1000000\r\n")
	for {
		select {
		case <-done:
			return
		case <-time.After(300 * time.Millisecond):
			_, _ = io.WriteString(client, "x")
		}
	}
}

func TestSilenceEndsAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, start := get(t, newPool(t), config.Endpoint{Server: &script{then: swallow}}), time.Now()
		if _, err := conn.Ask(t.Context(), "x", nil); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != askTimeout {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		patient, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if _, err := conn.Ask(patient, "x", nil); !errors.Is(err, connector.ErrUnreachable) || time.Since(start) > 14*time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestArrivingBytesAreHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := get(t, newPool(t), config.Endpoint{Server: &script{then: backlog}})
		time.Sleep(10 * time.Minute)
		if conn.Err() != nil || conn.Status() != nats.CONNECTED {
			t.Errorf("%v: %v", conn.Status(), conn.Err())
		}
	})
}

func TestARequestWaitsBehindABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, start := get(t, newPool(t), config.Endpoint{Server: &script{then: backlog}}), time.Now()
		if _, err := conn.Ask(t.Context(), "x", nil); !errors.Is(err, nats.ErrTimeout) || time.Since(start) != askTimeout+maxDrain {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestOnlyAWriteThatHadToWaitIsHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, wait := range []time.Duration{0, time.Second} {
			ours, theirs := net.Pipe()
			time.AfterFunc(wait, func() { swallow(theirs) })
			link := &meteredLink{Conn: ours}
			if n, err := link.Write(make([]byte, 3*writeChunk+1)); n != 3*writeChunk+1 || err != nil || link.moved.Load() != (wait > 0) {
				t.Errorf("after %v: wrote %d, %v; moved is %v", wait, n, err, link.moved.Load())
			}
			_ = link.Close()
		}
	})
}

func TestAnUnusedConnectionIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, e := newPool(t), config.Endpoint{Server: &script{then: backlog}}
		conn := get(t, pool, e)
		conn.Release()
		time.Sleep(unusedLife / 2)
		if get(t, pool, e) != conn {
			t.Fatal("a flow that started over got a new connection")
		}
		conn.Release()
		time.Sleep(2 * unusedLife)
		if conn.Err() == nil || get(t, pool, e) == conn {
			t.Error("the connection is still there")
		}
	})
}
