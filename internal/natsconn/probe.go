package natsconn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/finding"
)

// Probe is [Pool.Get] for a check: it words the attempt as findings about
// what's connection and login. The connection is nil if either failed.
func (p *Pool) Probe(ctx context.Context, what string, e config.Endpoint) (*Conn, []connector.Finding) {
	conn, err := p.Get(ctx, e)
	switch {
	case errors.Is(err, connector.ErrLogin):
		return nil, []connector.Finding{
			finding.OK(what+" connection", "%s", address(e)),
			finding.Failure(what+" login", err, "correct the user, password, token or credentials in the URL, or the account's permissions"),
		}
	case err != nil:
		return nil, []connector.Finding{finding.Failure(what+" connection", err, "check the URL, its TLS settings, and that the server is up and can be reached from this host")}
	}
	return conn, []connector.Finding{
		finding.OK(what+" connection", "%s, server %s", address(e), conn.ConnectedServerVersion()),
		finding.OK(what+" login", "accepted"),
	}
}

// MayPublish returns a [DeniedError] if the user may not publish to subject. It
// sends a message that is only traced, and reaches nobody. A server before 2.11
// would deliver that, and so is not asked.
func (c *Conn) MayPublish(ctx context.Context, subject string) error {
	if c.OlderThan(2, 11) {
		return nil
	}
	denied := make(chan error, 1)
	defer c.OnDenied(func(err *DeniedError) {
		if err.Subject == subject && len(denied) == 0 {
			denied <- err
		}
	})()
	inbox := c.Inbox()
	if err := c.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{"Nats-Trace-Dest": {inbox}, "Nats-Trace-Only": {"true"}}}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if err := c.FlushWithContext(ctx); err != nil {
		return err
	}
	// A refusal came before the flush's answer. If another has taken its place, its listener is about to hear.
	if last := c.LastError(); last != nil && parseDenial(last).Subject == subject {
		return parseDenial(last)
	}
	select {
	case err := <-denied:
		return err
	case <-time.After(50 * time.Millisecond):
		return nil
	}
}

// OlderThan reports whether the server's version is below major.minor, or cannot be read.
func (c *Conn) OlderThan(major, minor int) bool {
	var itsMajor, itsMinor int
	_, err := fmt.Sscanf(c.ConnectedServerVersion(), "%d.%d", &itsMajor, &itsMinor)
	return err != nil || itsMajor < major || itsMajor == major && itsMinor < minor
}
