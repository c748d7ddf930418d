package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// bucketCopy is a flow from Couchbase to JetStream whose checkpoints can be put back, as a crash would leave them.
type bucketCopy struct {
	*testing.T
	bucket               *couchbasetest.Bucket
	target               *natstest.Site
	stream               jetstream.Stream
	config, state, saved string
	// key is that of a document whose first state has been copied.
	key string
}

func newBucketCopy(t *testing.T, stream jetstream.StreamConfig) bucketCopy {
	t.Parallel()
	c := bucketCopy{T: t, bucket: couchbasetest.StartSmall(t, 1).Bucket("shop"), target: natstest.Server(t), state: t.TempDir(), saved: t.TempDir(), key: "order\n7 "}
	stream.Name, stream.Subjects = "SHOP", []string{"SHOP.>"}
	c.stream = c.target.Stream(batched(stream))
	c.config = srtest.File(t, "sr.yaml", srtest.Config("EAST", srtest.Flow("SHOP", c.bucket.URL(), c.target.URL(), "collections: [_default, users]"))+"state_store: "+c.state+"\n")
	c.bucket.CreateCollection("_default.users")
	c.bucket.Set(c.key, "v0")
	c.run()
	natstest.Must(t, os.CopyFS(c.saved, os.DirFS(c.state)))
	return c
}

func (c bucketCopy) run() {
	c.Helper()
	if sr := start(c.T, "copy", "--config", c.config); sr.Wait() != 0 {
		c.Fatal(sr.Output())
	}
}

// repeat runs the flow from just after the first state.
func (c bucketCopy) repeat() {
	c.Helper()
	natstest.Must(c, os.RemoveAll(c.state))
	natstest.Must(c, os.CopyFS(c.state, os.DirFS(c.saved)))
	c.run()
}

func (c bucketCopy) expect(want ...string) {
	c.Helper()
	var got []string
	state := c.target.Info("SHOP").State
	for seq := state.FirstSeq; seq <= state.LastSeq; seq++ {
		if m, err := c.stream.GetMsg(c.Context(), seq); err == nil && m.Subject != "SHOP.clock" {
			got = append(got, string(m.Data))
		}
	}
	if !slices.Equal(got, want) {
		c.Fatalf("the target holds %q, want %q", got, want)
	}
}

func TestCouchbaseEndsOnTheNewestStateAtTheEdgeOfTheDuplicateWindow(t *testing.T) {
	c := newBucketCopy(t, jetstream.StreamConfig{Duplicates: 3 * time.Second})
	c.bucket.LimitSnapshots(1)
	c.bucket.Set(c.key, "v1")
	c.run()
	stored := 0
	natstest.Eventually(t, natstest.Patience, "the window to forget v1", func() bool {
		ack, err := c.target.JS.PublishMsg(t.Context(), &nats.Msg{Subject: "SHOP.clock"}, jetstream.WithMsgID("clock"))
		if err == nil && !ack.Duplicate {
			stored++
		}
		return stored == 2
	})
	c.bucket.Set(c.key, "v2")
	c.run()
	c.repeat()
	c.expect("v0", "v1", "v2", "v1", "v2")
}

// A snapshot from disk leaves out replaced states, which one from memory may bring later.
func TestCouchbaseEndsOnTheNewestStateWhenARepeatHasMoreStates(t *testing.T) {
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			c := newBucketCopy(t, jetstream.StreamConfig{Retention: retention})
			c.bucket.Set(c.key, "v1")
			c.bucket.Set(c.key, "v2")
			c.run()
			c.bucket.LimitSnapshots(1)
			c.repeat()
			c.expect("v0", "v2", "v1", "v2")

			// As if that run had been killed before its last write.
			natstest.Must(t, c.stream.DeleteMsg(t.Context(), 4))
			c.bucket.LimitSnapshots(0)
			c.repeat()
			c.expect("v0", "v2", "v1", "v2")
		})
	}
}

func TestCouchbaseLeavesOutRepeatsThatTheStreamHolds(t *testing.T) {
	const count = 3000
	c := newBucketCopy(t, jetstream.StreamConfig{Duplicates: 100 * time.Millisecond})
	for n := range count / 2 {
		c.bucket.Set(fmt.Sprint(n), "{}")
		c.bucket.Write(couchbasetest.Document{Collection: "_default.users", Key: fmt.Sprint(n), Body: "{}"})
	}
	c.run()
	c.bucket.Set("new", "{}")
	c.repeat()
	if got := c.target.Count("SHOP"); got != count+2 {
		t.Errorf("the target holds %d messages, want %d", got, count+2)
	}
}
