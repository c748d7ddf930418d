//go:build integration

package e2e

import (
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationVerifyOfALiveReplicaOnOldServers(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) { testVerifyOfALiveReplica(t, natstest.Binary(binary)) })
}
