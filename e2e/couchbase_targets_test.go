package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// shopFlow is a flow from two collections, each of which has a document with the key 7.
type shopFlow struct {
	*testing.T
	bucket           *couchbasetest.Bucket
	targetURL, state string
}

func newShopFlow(t *testing.T, targetURL string) shopFlow {
	f := shopFlow{t, couchbasetest.StartSmall(t, 1).Bucket("shop"), targetURL, t.TempDir()}
	for _, collection := range []string{"sales.orders", "sales.users"} {
		f.bucket.CreateCollection(collection)
		f.bucket.Write(couchbasetest.Document{Collection: collection, Key: "7", Body: "{}"})
	}
	return f
}

func (f shopFlow) config(settings ...string) string {
	return srtest.Config("EAST", srtest.Flow("SHOP", f.bucket.URL(), f.targetURL, append(settings, "scope: sales")...)) + "state_store: " + f.state + "\n"
}

// fails requires a command to fail, with a line that matches want.
func (f shopFlow) fails(command, want string, settings ...string) {
	f.Helper()
	if sr := start(f.T, command, "--config", srtest.File(f, "sr.yaml", f.config(settings...))); sr.Wait() == 0 || sr.Line(want) == "" {
		f.Fatalf("sr %s printed %s", command, sr.Output())
	}
}

// goDCPSetting names a file in which go-dcp has confirmed all that the bucket has now.
func (f shopFlow) goDCPSetting() string {
	vbucket := f.bucket.VBucketOf("7")
	uuid, seqno := f.bucket.Position(vbucket)
	text := fmt.Sprintf(`{"%d":{"checkpoint":{"vbuuid":%d,"seqno":%d,"snapshot":{"startSeqno":0,"endSeqno":%[3]d}}}}`, vbucket, uuid, seqno)
	return "go_dcp: {file: " + srtest.File(f, "checkpoint.json", text) + "}"
}

const bothCollections = "collections: [orders, users]"

func TestCouchbaseKeepsTheIDsOfItsDocuments(t *testing.T) {
	t.Parallel()
	endpoint := targettest.NewEndpoint(t, nil)
	f := newShopFlow(t, endpoint.URL)
	f.fails("check", "key_with_table: false", bothCollections, f.goDCPSetting())
	exits(t, 0, byFile(t, "copy", f.config(bothCollections)))

	f.bucket.Delete("sales.orders", "7")
	for _, command := range []string{"check", "copy"} {
		f.fails(command, "key_with_table: true", "collections: [orders]")
	}
	exits(t, 0, byFile(t, "copy", f.config("collections: [orders]", "key_with_table: true")))
	var ids []string
	for _, change := range endpoint.Changes() {
		ids = append(ids, change.ID)
	}
	if slices.Sort(ids); !slices.Equal(ids, []string{"orders:7", "orders:7", "users:7"}) {
		t.Errorf("the target got %q", ids)
	}
}

func TestCouchbaseCheckFindsACollectionThatGoesNowhere(t *testing.T) {
	t.Parallel()
	for key, url := range map[string]string{"index": targettest.NewSearch(t, nil, nil).URL, "topic": targettest.NewKafka(t).URL} {
		newShopFlow(t, url).fails("check", key+` has no entry for "users"`, bothCollections, key+": {orders: a, sales.users: b}")
	}
}

func TestCouchbaseFillsARecreatedTopic(t *testing.T) {
	t.Parallel()
	broker := targettest.NewKafka(t)
	f := newShopFlow(t, broker.URL)
	config := f.config(bothCollections, "topic: "+targettest.Topic, "partitions: 2")
	for pass := range 3 {
		if pass == 2 {
			recreateTopic(t, broker, nil)
		}
		exits(t, 0, byFile(t, "copy", config))
		if records := len(broker.Changes()); records != 2 {
			t.Fatalf("pass %d left %d records", pass, records)
		}
	}
}
