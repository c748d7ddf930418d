package e2e

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// readBucket makes the flow's source a bucket, in which each of these keys has a document with its own name as id.
func (f *keyedFlow) readBucket(keys ...string) {
	bucket, err := f.source.JS.CreateKeyValue(f.t.Context(), jetstream.KeyValueConfig{Bucket: "USERS"})
	natstest.Must(f.t, err)
	for _, key := range keys {
		f.want[key] = `{"id":"` + key + `"}`
		_, err := bucket.PutString(f.t.Context(), key, f.want[key])
		natstest.Must(f.t, err)
	}
	f.stream = "KV_USERS"
}

func recreateTopic(t *testing.T, broker *targettest.Kafka, settings map[string]string) {
	natstest.Must(t, broker.Cluster.DeleteTopic(targettest.Topic))
	natstest.Must(t, broker.Cluster.CreateTopic(targettest.Topic, 6, settings))
}

func TestAKeyThatMayChangeUntoldIsRefused(t *testing.T) {
	t.Parallel()
	compacted := targettest.NewKafka(t)
	recreateTopic(t, compacted, map[string]string{"cleanup.policy": "compact"})
	for _, f := range []*keyedFlow{
		newKeyedFlow(t, targettest.NewEndpoint(t, nil).Destination),
		newKeyedFlow(t, targettest.NewSearch(t, nil, nil).Destination),
		newKeyedFlow(t, compacted.Destination),
	} {
		f.readBucket("a")
		for _, command := range []string{"check", "copy"} {
			sr := start(t, command, "--config", srtest.File(t, "sr.yaml", f.config("key_field: id")))
			if sr.Wait() == 0 || sr.Line("key_never_changes") == "" || len(f.Changes()) > 0 {
				t.Fatalf("sr %s to %s printed %s", command, f.URL, sr.Output())
			}
		}
		replicate(t, f.config("key_field: id", "key_never_changes: true"))
		f.converge()
	}

	// In any other topic the key only chooses the partition.
	f := newKeyedFlow(t, targettest.NewKafka(t).Destination)
	f.readBucket("a")
	replicate(t, f.config("key_field: id"))
	f.converge()
}

func TestARecreatedTopicIsFilledAgainFromABucket(t *testing.T) {
	t.Parallel()
	broker := targettest.NewKafka(t)
	f := newKeyedFlow(t, broker.Destination)
	f.readBucket("a", "b")
	for range 2 {
		exits(t, 0, byFile(t, "copy", f.config()))
	}
	if records := len(f.Changes()); records != 2 {
		t.Fatalf("two passes made %d records of 2 keys", records)
	}

	recreateTopic(t, broker, nil)
	replicate(t, f.config())
	f.converge()

	// And under a flow that is running, with nothing to write.
	recreateTopic(t, broker, nil)
	f.converge()
}

func TestATopicGetsTheKeysThatAnEditSendsToIt(t *testing.T) {
	t.Parallel()
	broker := targettest.NewKafka(t)
	natstest.Must(t, broker.Cluster.CreateTopic("other", 1, nil))
	f := newKeyedFlow(t, broker.Destination)
	f.readBucket("a", "b", "c")
	for i, others := range []string{"$KV.USERS.b: other, $KV.USERS.c: other,", "$KV.USERS.c: other,", ""} {
		f.Settings = []string{"topic: {" + others + ` ">": ` + targettest.Topic + "}"}
		exits(t, 0, byFile(t, "copy", f.config()))
		if got := f.Documents(); len(got) != i+1 {
			t.Fatalf("under %s the topic holds %v", f.Settings, got)
		}
	}
}

func TestARecreatedTopicGetsOnlyLaterEvents(t *testing.T) {
	t.Parallel()
	broker := targettest.NewKafka(t)
	f := newKeyedFlow(t, broker.Destination)
	for n := 1; n <= 2; n++ {
		recreateTopic(t, broker, nil)
		f.publish(n, n, 10)
		exits(t, 0, byFile(t, "copy", f.config()))
		if records := len(f.Changes()); records != 1 {
			t.Fatalf("pass %d left %d records", n, records)
		}
	}
}
