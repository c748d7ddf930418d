//go:build integration

package e2e

import (
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestIntegrationCutoverOnOldServers(t *testing.T) {
	onOldServers(t, func(t *testing.T, binary string) {
		for name, test := range map[string]func(*pair){
			"declared streams":      testHandOver,
			"max_consumers":         testMaxConsumers,
			"interest retention":    testHandOverOfAnInterestStream,
			"a flow is writing":     testNoHandOverWhileWriting,
			"declared consumers":    testDeclaredConsumers,
			"policies at the end":   testPoliciesAtTheEnd,
			"an edited filter":      testEditedFilter,
			"an interest stream":    testInterestAtDifferentPlaces,
			"a push consumer warns": testPushConsumerWithNoReset,
		} {
			t.Run(name, func(t *testing.T) {
				test(pairOf(t, natstest.Server(t, natstest.Binary(binary)), natstest.Server(t, natstest.Binary(binary))))
			})
		}
		t.Run("declared streams on a newer server", func(t *testing.T) {
			testHandOver(pairOf(t, natstest.Server(t, natstest.Binary(binary)), natstest.Server(t)))
		})
		t.Run("declared consumers on a newer server", func(t *testing.T) {
			testDeclaredConsumers(pairOf(t, natstest.Server(t, natstest.Binary(binary)), natstest.Server(t)))
		})
	})
}

func testPushConsumerWithNoReset(p *pair) {
	pushPair(p)
	exits(p.t, 0, p.byFlags("cutover"), `warning: .*before 2\.14.*10012`)
	exits(p.t, 0, p.byFlags("cutover", "--yes"))
	takePushed(p.t, p.target, 4, 5)
}
