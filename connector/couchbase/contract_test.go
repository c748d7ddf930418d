package couchbase

import (
	"fmt"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
)

// TestContract runs on a real cluster if [couchbasetest.ClusterVariable] names one. No connection to that is cut.
func TestContract(t *testing.T) {
	t.Parallel()
	// Only the changes of one vBucket have an order.
	keys := sync.OnceValue(func() []string { return couchbasetest.KeysIn(0, 5001) })
	connectortest.Source(t, func(t *testing.T) connectortest.Store {
		c := couchbasetest.NewCollection(t)
		settings := Settings{Collections: []string{c.Name}}
		state := t.TempDir()
		return connectortest.Store{
			Source: func(env connector.Env) connector.Source {
				env.StateStore = state
				return newSource(t, c.URL, settings, env)
			},
			Append: func(first, last int) {
				for n := first; n <= last; n++ {
					c.Set(keys()[n], fmt.Sprintf(`{"n":%d}`, n))
				}
			},
			Number: func(m *connector.Message) int { return int(gjson.GetBytes(m.Data, "n").Int()) },
			Cut: func() {
				if c.Cluster != nil {
					c.Cluster.Cut()
				}
			},
			LagIsBound: true,
		}
	})
}
