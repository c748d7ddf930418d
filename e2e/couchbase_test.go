package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestCouchbasePartitionsSpreadOverTheFleet(t *testing.T) {
	t.Parallel()
	const partitions, each = 4, 200
	cluster, target := couchbasetest.Start(t, 3), natstest.Server(t)
	bucket := cluster.Bucket("shop")
	flow := srtest.Flow("ORDERS", bucket.URL(), target.URL(), elected, fmt.Sprint("partitions: ", partitions), cluster.CheckpointSetting())
	config := srtest.Config("EAST", flow) + "election: {lease: 5s}\n"
	written := 0
	settle := func(nodes ...*monitored) {
		t.Helper()
		for range each {
			written++
			bucket.Set(fmt.Sprint("order-", written), "{}")
		}
		for _, n := range nodes {
			n.reaches(srtest.Metrics{"replicator_active": float64(partitions / len(nodes)), "couchbase_rollbacks_total": 0})
		}
		target.WaitFor("ORDERS", written)
	}
	check := start(t, "check", "--config", srtest.File(t, "sr.yaml", config))
	check.Wait()
	check.WaitOutput("source checkpoints", "can be read and written")

	a := monitor(t, config)
	settle(a)
	b := monitor(t, config)
	settle(a, b)
	a.Stop()
	settle(b)
	b.Stop()
	if got := target.Count("ORDERS"); got != written {
		t.Errorf("the target holds %d messages, want %d", got, written)
	}
	if output := check.Output() + a.Output() + b.Output(); strings.Contains(output, couchbasetest.Password) {
		t.Errorf("the password is in %s", output)
	}
}
