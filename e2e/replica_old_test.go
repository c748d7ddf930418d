//go:build integration

package e2e

import (
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationReplicasOnOldServers(t *testing.T) {
	tests := map[string]func(*pair){
		"messages": func(p *pair) {
			p.source.Stream(orders())
			p.fill(1, 50)
			p.deleteAtSource(1, 20, 50)
			testReplicaFollowsMessages(p)
		},
		"an id twice": testReplicaTakesAnIDTwice,
		"consumers": func(p *pair) {
			p.source.Stream(orders())
			p.fill(1, 20)
			testReplicaFollowsConsumers(p)
		},
		"promotion": testPromotion,
		"migration": func(p *pair) {
			p.source.Stream(orders())
			p.fill(1, 20)
			exits(p.t, 0, p.migration("--yes"))
			p.expectSame()
			declareAt(p.t, p.target, orders())
		},
	}
	onOldServers(t, func(t *testing.T, binary string) {
		old := []natstest.Option{natstest.Binary(binary)}
		for ends, options := range map[string][2][]natstest.Option{"old source": {old, nil}, "old target": {nil, old}, "both old": {old, old}} {
			for name, test := range tests {
				t.Run(ends+"/"+name, func(t *testing.T) {
					t.Parallel()
					test(pairOf(t, natstest.Server(t, options[0]...), natstest.Server(t, options[1]...)))
				})
			}
		}
	})
}

func TestIntegrationFaultsWithAnOldReplica(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		s := newStorm(t, layout{targetBinary: binary, targetServers: 3, settings: []string{asReplica, "target_replicas: 3"}})
		s.inflict(*faultsFlag, processFaults(), linkFaults(), serverFaults("target"), leaderFaults("target"))
		s.finish()
	})
}
