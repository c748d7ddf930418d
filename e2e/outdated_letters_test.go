package e2e

import (
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// pickyEndpoint refuses everything until it is mended.
type pickyEndpoint struct {
	*targettest.Endpoint
	mended atomic.Bool
	// before, if set, runs once, ahead of the next request.
	before atomic.Pointer[func()]
}

func newPickyEndpoint(t *testing.T) *pickyEndpoint {
	e := &pickyEndpoint{}
	e.Endpoint = targettest.NewEndpoint(t, func(w http.ResponseWriter, _ *http.Request) bool {
		if before := e.before.Swap(nil); before != nil {
			(*before)()
		}
		refuses := !e.mended.Load()
		if refuses {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
		return refuses
	})
	return e
}

// lettersOfThreeKeys has set aside one document for each of three keys.
func lettersOfThreeKeys(t *testing.T, retention jetstream.RetentionPolicy) (e *pickyEndpoint, f *keyedFlow, config string) {
	t.Parallel()
	e = newPickyEndpoint(t)
	f = newKeyedFlow(t, e.Destination)
	stream := orders()
	stream.Retention = retention
	f.source.DeleteStream("ORDERS")
	f.source.Stream(stream)
	f.publish(1, 3, 3)
	config = f.config(append(toFile(t), "key_field: id")...)
	sr := replicate(t, config)
	sr.WaitOutput("set a refused message aside", "sequence\\W+3")
	sr.Stop()
	e.mended.Store(true)
	return e, f, config
}

func TestAReplayLeavesOutWhatALaterMessageOfAStreamHasReplaced(t *testing.T) {
	_, f, config := lettersOfThreeKeys(t, jetstream.LimitsPolicy)
	f.publish(4, 5, 3)
	exits(t, 0, byFile(t, "copy", config))
	exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 1 of 3", "newer value")
	f.converge()
}

func TestAReplayThatCannotCheckALetterSendsItOnlyByForce(t *testing.T) {
	_, f, config := lettersOfThreeKeys(t, jetstream.WorkQueuePolicy)
	f.publish(4, 4, 3)
	sr := replicate(t, config)
	natstest.Eventually(t, natstest.Patience, "an empty queue", func() bool { return f.source.Count("ORDERS") == 0 })
	sr.Stop()
	exits(t, 1, byFile(t, "admin dead-letters replay", config), "3 letters were not sent.*--force")
	if held := slices.Collect(maps.Values(f.Documents())); !slices.Equal(held, []string{f.want["k1"]}) {
		t.Errorf("the endpoint holds %v", held)
	}
	exits(t, 0, byFile(t, "admin dead-letters replay", config, "--force"), "Replayed 3 of 3")
}

func TestAReplaySaysWhenAKeyChangesUnderIt(t *testing.T) {
	e, f, config := lettersOfThreeKeys(t, jetstream.LimitsPolicy)
	e.before.Store(new(func() { f.source.Publish("orders.new", nil, []byte(`{"id":"k1"}`)) }))
	exits(t, 1, byFile(t, "admin dead-letters replay", config), "1 keys changed while")
}

func TestAReplayBringsNoPurgedKeyBack(t *testing.T) {
	b := newBuckets(t, "B", jetstream.KeyValueConfig{})
	narrow := jetstream.KeyValueConfig{Bucket: "B", MaxValueSize: 1000}
	_, err := b.target.JS.CreateKeyValue(t.Context(), narrow)
	natstest.Must(t, err)
	b.put("purged", string(natstest.Payload(1, 2000)))
	config := b.config(toFile(t)...)
	exits(t, 0, byFile(t, "copy", config), "set 1 aside")

	source, err := b.source.JS.Stream(t.Context(), "KV_A")
	natstest.Must(t, err)
	natstest.Must(t, source.Purge(t.Context()))
	narrow.MaxValueSize = 0
	_, err = b.target.JS.UpdateKeyValue(t.Context(), narrow)
	natstest.Must(t, err)
	exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 0 of 1")
}
