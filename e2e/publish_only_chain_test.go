//go:build integration

package e2e

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// On these releases the three streams have one id, so a new message seems to have gone round a ring.
func TestIntegrationPublishOnlyFlowAtTheEndOfAChainFromOneBackup(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		old := natstest.Binary(binary)
		p := pairOf(t, natstest.Server(t, old), natstest.Server(t, old))
		p.seedWithTen(jetstream.LimitsPolicy)
		third := natstest.Server(t, old)
		p.seed(third, "ORDERS")
		last, lastURL := restrictedSite(t, "$JS.API.STREAM.INFO.ARCHIVE", documentedPermissions(t, mayOnlyPublish))
		last.Stream(archive())
		p.fill(11, 40)
		replicate(t, srtest.Config("SITE",
			srtest.Flow("ORDERS", p.sourceURL, p.targetURL, "name: first"),
			srtest.Flow("ORDERS", p.targetURL, third.URL(), "name: second"),
			srtest.Flow("ORDERS", third.URL(), lastURL, "name: third", toArchive, "no_target_create: true")))
		last.Expect("ARCHIVE", "", 1, 40)
	})
}
