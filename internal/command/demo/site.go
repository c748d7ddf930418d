package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// timeout is the longest wait for what takes a moment.
const timeout = 30 * time.Second

// site is an embedded server, and the demo's own connection to it.
type site struct {
	dir    string
	server *server.Server
	pool   *natsconn.Pool
	conn   *natsconn.Conn
	js     jetstream.JetStream
}

func startSite(ctx context.Context, name string) (*site, error) {
	s := &site{pool: natsconn.NewPool("sr demo", nil)}
	if err := s.start(ctx, name); err != nil {
		s.stop()
		return nil, fmt.Errorf("starting the %s server: %w", name, err)
	}
	return s, nil
}

func (s *site) start(ctx context.Context, name string) (err error) {
	if s.dir, err = os.MkdirTemp("", "sr-demo-"); err != nil {
		return err
	}
	s.server, err = server.NewServer(&server.Options{
		ServerName: name, Host: "127.0.0.1", Port: server.RANDOM_PORT,
		JetStream: true, StoreDir: s.dir, NoSigs: true, NoLog: true,
	})
	if err != nil {
		return err
	}
	s.server.Start()
	if !s.server.ReadyForConnections(timeout) {
		return errors.New("it takes no connections")
	}
	if s.conn, err = s.pool.Get(ctx, config.Endpoint{URL: s.url()}); err != nil {
		return err
	}
	s.js, err = jetstream.New(s.conn.Conn, jetstream.WithDefaultTimeout(timeout))
	return err
}

func (s *site) url() string { return s.server.ClientURL() }

func (s *site) stop() {
	s.pool.Close()
	if s.server != nil {
		s.server.Shutdown()
		s.server.WaitForShutdown()
	}
	_ = os.RemoveAll(s.dir)
}
