package natsconn

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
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
	found := []connector.Finding{
		finding.OK(what+" connection", "%s, server %s", address(e), conn.ConnectedServerVersion()),
		finding.OK(what+" login", "accepted"),
	}
	if err := conn.trace(ctx, conn.Inbox(), conn.Inbox()); errors.Is(err, errNoTrace) {
		remedy := "let the user publish to " + conn.InboxPrefix() + ".>"
		if conn.OlderThan(2, 11) {
			remedy = "upgrade the server to 2.11"
		}
		found = append(found, finding.Warning(what+" permissions", "whether the user may publish could not be tried", remedy+", to have that checked"))
	}
	return conn, found
}

// MayPublish returns a [DeniedError] if the user may not publish to subject. It
// changes nothing. Where that cannot be found out it returns nil, and [Pool.Probe] warns.
func (c *Conn) MayPublish(ctx context.Context, subject string) error {
	err := c.trace(ctx, subject, c.Inbox())
	if !errors.Is(err, errNoTrace) {
		return err
	}
	// These calls do nothing but complain of a request that is not JSON.
	for _, call := range []string{"STREAM.CREATE.", "STREAM.UPDATE.", "CONSUMER.CREATE."} {
		if strings.HasPrefix(subject, apiSubjects+call) {
			if _, err := c.Ask(ctx, subject, []byte("?")); errors.Is(err, ErrDenied) {
				return err
			}
		}
	}
	return nil
}

// MayPublishAll is [Conn.MayPublish] for several subjects at once. It gives the first denial.
func (c *Conn) MayPublishAll(ctx context.Context, subjects ...string) error {
	errs := make([]error, len(subjects))
	var asking sync.WaitGroup
	for i, subject := range subjects {
		asking.Go(func() { errs[i] = c.MayPublish(ctx, subject) })
	}
	asking.Wait()
	return cmp.Or(errs...)
}

// WouldStore reports whether a message on subject would reach the named stream
// of a JetStream domain. It stores nothing, and gives false where that cannot be found out.
func (c *Conn) WouldStore(ctx context.Context, subject, domain, stream string) bool {
	reports, err := c.SubscribeSync(c.Inbox())
	if err != nil {
		return false
	}
	defer reports.Unsubscribe() //nolint:errcheck // fails only on a lost connection
	if c.trace(ctx, subject, reports.Subject) != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// Each server on the way sends a report, which says to how many more it passed
	// the message. They come in any order, so the count is of use once the first server's is in.
	for owed, sawFirst := 1, false; owed > 0 || !sawFirst; owed-- {
		var report struct {
			Server struct{ ID, Domain string }
			Hops   int
			Events []struct{ Stream string }
		}
		msg, err := reports.NextMsgWithContext(ctx)
		if err != nil || json.Unmarshal(msg.Data, &report) != nil {
			return false
		}
		if report.Server.Domain == domain && slices.Contains(report.Events, struct{ Stream string }{stream}) {
			return true
		}
		owed, sawFirst = owed+report.Hops, sawFirst || report.Server.ID == c.ConnectedServerId()
	}
	return false
}

var errNoTrace = errors.New("messages cannot be traced")

// trace sends a message that the server only traces, and delivers to nobody.
// The reports go to inbox. A server before 2.11 would deliver it.
func (c *Conn) trace(ctx context.Context, subject, inbox string) error {
	if c.OlderThan(2, 11) {
		return errNoTrace
	}
	send := func() error {
		return c.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{"Nats-Trace-Dest": {inbox}, "Nats-Trace-Only": {"true"}}})
	}
	return c.try(ctx, send, func(denial *DeniedError) error {
		switch {
		case denial.Subject == inbox: // the server has then not looked at the subject
			return errNoTrace
		case denial.Subject == subject && !denial.Subscribe:
			return denial
		}
		return nil
	})
}

// MaySubscribe returns a [DeniedError] if the user may not subscribe to subject.
func (c *Conn) MaySubscribe(ctx context.Context, subject string) error {
	send := func() error {
		sub, err := c.SubscribeSync(subject)
		if err != nil {
			return err
		}
		return sub.Unsubscribe()
	}
	return c.try(ctx, send, func(denial *DeniedError) error {
		if denial.Subject == subject && denial.Subscribe {
			return denial
		}
		return nil
	})
}

// try calls send, and waits until the server has acted on it. It returns the first error that judge makes of a denial.
func (c *Conn) try(ctx context.Context, send func() error, judge func(*DeniedError) error) error {
	outcome := make(chan error, 1)
	hear := func(denial *DeniedError) {
		if err := judge(denial); err != nil {
			select {
			case outcome <- err:
			default:
			}
		}
	}
	defer c.OnDenied(hear)()
	if err := send(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if err := c.FlushWithContext(ctx); err != nil {
		return err
	}
	// A refusal came before the flush's answer. If another has taken its place, the listener is about to hear.
	last := c.LastError()
	if last == nil {
		return nil
	}
	hear(parseDenial(last, c.api))
	select {
	case err := <-outcome:
		return err
	case <-time.After(100 * time.Millisecond):
		return nil
	}
}

// OlderThan reports whether the server's version is below major.minor, or cannot be read.
func (c *Conn) OlderThan(major, minor int) bool {
	var itsMajor, itsMinor int
	_, err := fmt.Sscanf(c.ConnectedServerVersion(), "%d.%d", &itsMajor, &itsMinor)
	return err != nil || itsMajor < major || itsMajor == major && itsMinor < minor
}
