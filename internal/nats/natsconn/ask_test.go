package natsconn

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestRefusalsDoNotWaitForATimeout(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t, natstest.Client(nats.UserInfo("admin", "pw")), natstest.Config(`authorization { users: [
		{user: admin, password: pw}
		{user: narrow, password: pw, permissions: {publish: {deny: "closed.>"}, subscribe: {deny: "closed.>"}}}
		{user: deaf, password: pw, permissions: {subscribe: "other"}}
	]}`))
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	pool := newPool(t)
	conn := get(t, pool, at("narrow:pw@"+site.Nodes[0].Addr))
	heard := make(chan *DeniedError, 8)
	stop := conn.OnDenied(func(err *DeniedError) { heard <- err })

	if _, err := conn.Ask(ctx, "nobody", nil); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("with no responder: %v", err)
	}
	const subject = `closed."é'`
	if _, err := conn.Ask(ctx, subject, nil); !errors.Is(err, ErrDenied) || !strings.Contains(err.Error(), subject) {
		t.Errorf("on a forbidden subject: %v", err)
	}
	_, err := conn.SubscribeSync("closed.x")
	natstest.Must(t, err)
	for _, want := range []DeniedError{{Subject: subject}, {Subject: "closed.x", Subscribe: true}} {
		if got := await(t, "a violation", heard); *got != want {
			t.Errorf("heard %+v, want %+v", *got, want)
		}
	}
	stop()
	if _, err := conn.Ask(ctx, subject, nil); !errors.Is(err, ErrDenied) || len(heard) > 0 {
		t.Errorf("got %v, and heard %d more", err, len(heard))
	}
	works(t, conn)

	deaf := get(t, pool, at("deaf:pw@"+site.Nodes[0].Addr))
	if _, err := deaf.Ask(ctx, "$JS.API.INFO", nil); !errors.Is(err, ErrDenied) || !errors.Is(err, connector.ErrLogin) {
		t.Errorf("with no right to hear answers: %v", err)
	}
}

func FuzzParseDenial(f *testing.F) {
	f.Add("a.b", true)
	f.Add("a.\"\\\xff", false)
	f.Fuzz(func(t *testing.T, subject string, subscribe bool) {
		words := fmt.Errorf("%w: Permissions Violation for Publish to %q", nats.ErrPermissionViolation, subject)
		if subscribe {
			words = fmt.Errorf("%w: Permissions Violation for Subscription to %q using queue %q", nats.ErrPermissionViolation, subject, "q")
		}
		if got := *parseDenial(words, ""); got != (DeniedError{Subject: subject, Subscribe: subscribe}) {
			t.Errorf("%v gives %+v", words, got)
		}
	})
}
