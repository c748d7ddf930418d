package natsconn

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// withEachOwner runs a test on a connection from Lasting, and on one that another program made.
func withEachOwner(t *testing.T, test func(t *testing.T, connect func(url string) *Reconnecting)) {
	t.Parallel()
	t.Run("ours", func(t *testing.T) {
		test(t, func(url string) *Reconnecting { return Adopt(lasting(t, t.Context(), at(url), nil)) })
	})
	t.Run("another's", func(t *testing.T) {
		test(t, func(url string) *Reconnecting {
			nc, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(denialPoll), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
			natstest.Must(t, err)
			t.Cleanup(nc.Close)
			return Adopt(nc)
		})
	})
}

func TestACurrentConnEndsWithAnOutageAndTheNextWorks(t *testing.T) {
	withEachOwner(t, func(t *testing.T, connect func(string) *Reconnecting) {
		link := natstest.Server(t).Link(0)
		r := connect(link.URL())
		first, err := r.Current()
		natstest.Must(t, err)
		defer first.Release()
		link.Refuse()
		natstest.Eventually(t, natstest.Patience, "the loss", func() bool { return errors.Is(first.Err(), connector.ErrUnreachable) })
		if _, err := r.Current(); !errors.Is(err, connector.ErrUnreachable) {
			t.Errorf("during the outage: %v", err)
		}

		link.Heal()
		natstest.Eventually(t, natstest.Patience, "a connection", r.IsConnected)
		for range 2 { // a release leaves the connection open
			next, err := r.Current()
			natstest.Must(t, err)
			_, err = next.Ask(t.Context(), "$JS.API.INFO", nil)
			natstest.Must(t, err)
			next.Release()
		}
	})
}

func TestACurrentConnHearsOfADenial(t *testing.T) {
	withEachOwner(t, func(t *testing.T, connect func(string) *Reconnecting) {
		site := natstest.Server(t, natstest.Config(`authorization {users: [{user: u, permissions: {publish: {deny: "other.>"}}}]}, no_auth_user: u`))
		conn, err := connect(site.URL()).Via("other.").Current()
		natstest.Must(t, err)
		defer conn.Release()
		_, err = conn.Ask(t.Context(), "$JS.API.INFO", nil)
		if !errors.Is(err, ErrDenied) || err.Error() != "permission denied: this user may not publish to other.INFO" {
			t.Errorf("got %v", err)
		}
	})
}
