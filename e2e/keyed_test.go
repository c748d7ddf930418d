package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// keyedFlow is ORDERS on its way to a target that is not NATS.
type keyedFlow struct {
	connectortest.Destination
	t      *testing.T
	source *natstest.Site
	stream string
	// want is what the target should hold under key_field: id.
	want map[string]string
}

func toEachKeyedTarget(t *testing.T, test func(*keyedFlow)) {
	t.Parallel()
	for name, destination := range map[string]func(*testing.T) connectortest.Destination{
		"http":       func(t *testing.T) connectortest.Destination { return targettest.NewEndpoint(t, nil).Destination },
		"opensearch": func(t *testing.T) connectortest.Destination { return targettest.NewSearch(t, nil, nil).Destination },
		"kafka":      func(t *testing.T) connectortest.Destination { return targettest.NewKafka(t).Destination },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newKeyedFlow(t, destination(t)))
		})
	}
}

func newKeyedFlow(t *testing.T, to connectortest.Destination) *keyedFlow {
	f := &keyedFlow{Destination: to, t: t, source: natstest.Server(t), stream: "ORDERS", want: map[string]string{}}
	f.source.Stream(orders())
	return f
}

func (f *keyedFlow) config(settings ...string) string {
	return srtest.Config("EAST", srtest.Flow(f.stream, f.source.URL(), f.URL, slices.Concat(f.Settings, settings, []string{"retry: {initial: 20ms, max: 200ms}"})...))
}

// publish stores documents first to last, over that many ids.
func (f *keyedFlow) publish(first, last, ids int) {
	for n := first; n <= last; n++ {
		id := fmt.Sprint("k", n%ids)
		f.want[id] = fmt.Sprintf(`{"id":%q,"n":%d}`, id, n)
		f.source.Publish("orders.new", nil, []byte(f.want[id]))
	}
}

func (f *keyedFlow) converge() {
	f.t.Helper()
	natstest.Eventually(f.t, natstest.Patience, fmt.Sprintf("the target to hold %.200s", fmt.Sprint(f.want)), func() bool { return maps.Equal(f.Documents(), f.want) })
}

func waitForMetric(t *testing.T, port int, name string, least float64) {
	t.Helper()
	natstest.Eventually(t, natstest.Patience, fmt.Sprint(name, " to reach ", least), func() bool { return srtest.Scrape(t, port)[name] >= least })
}

func TestKeyedTargetsMissNothingThroughKills(t *testing.T) {
	toEachKeyedTarget(t, func(f *keyedFlow) {
		const count, ids = 1500, 20
		f.publish(1, count, ids)
		for range 3 {
			arrived := len(f.Changes())
			sr := replicate(f.t, f.config("key_field: id", "rate_limit: 300"))
			natstest.Eventually(f.t, natstest.Patience, "progress", func() bool { return len(f.Changes()) >= min(arrived+50, count) })
			sr.Kill()
		}
		replicate(f.t, f.config("key_field: id"))
		f.publish(count+1, count+ids, ids)
		f.converge()

		// A key may go back to the confirmed prefix, but never leaps ahead.
		newest := map[string]int64{}
		for _, change := range f.Changes() {
			n := gjson.Get(change.Body, "n").Int()
			if n > newest[change.ID]+ids {
				f.t.Fatalf("%s got %d, having had nothing past %d", change.ID, n, newest[change.ID])
			}
			newest[change.ID] = max(newest[change.ID], n)
		}
	})
}

func TestKeyedTargetsFollowABucket(t *testing.T) {
	toEachKeyedTarget(t, func(f *keyedFlow) {
		ctx := f.t.Context()
		bucket, err := f.source.JS.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "USERS", LimitMarkerTTL: time.Minute})
		natstest.Must(f.t, err)
		for _, key := range []string{"kept.a/b", "deleted", "purged"} {
			_, err := bucket.PutString(ctx, key, "{}")
			natstest.Must(f.t, err)
			f.want[key] = "{}"
		}
		f.stream = "KV_USERS"
		replicate(f.t, f.config())
		f.converge()

		_, err = bucket.Create(ctx, "expired", []byte("{}"), jetstream.KeyTTL(time.Second))
		natstest.Must(f.t, err)
		natstest.Must(f.t, bucket.Delete(ctx, "deleted"))
		natstest.Must(f.t, bucket.Purge(ctx, "purged"))
		natstest.Eventually(f.t, natstest.Patience, "the expiry", func() bool {
			return slices.Contains(f.Changes(), connectortest.Change{ID: "expired", Deleted: true})
		})
		f.want = map[string]string{"kept.a/b": "{}"}
		f.converge()
	})
}

func TestKeyedTargetsHoldOrSetAsideARefusal(t *testing.T) {
	toEachKeyedTarget(t, func(f *keyedFlow) {
		publish := func(id, body string) { f.source.Publish("orders.new", nats.Header{"Id": {id}}, []byte(body)) }
		publish("first", "{}")
		publish("bad", f.Poison)
		publish("", "{}")
		publish("last", "{}")
		f.want = map[string]string{"first": "{}", "last": "{}"}

		port, monitor := srtest.Monitor(f.t)
		holding := replicate(f.t, f.config("key_header: Id")+monitor)
		f.converge()
		waitForMetric(f.t, port, "replicator_handler_error_count", 4)
		if metrics := srtest.Scrape(f.t, port); metrics["replicator_stream_sequence"] != 1 || metrics["target_response_time_seconds_count"] == 0 {
			f.t.Errorf("while message 2 is held, the metrics are %v", metrics)
		}
		holding.Stop()

		letters := filepath.Join(f.t.TempDir(), "letters.jsonl")
		replicate(f.t, f.config("key_header: Id", "on_error: dead_letter", "dead_letter: {file: "+letters+"}")+monitor)
		waitForMetric(f.t, port, "replicator_stream_sequence", 4)
		text, err := os.ReadFile(letters)
		natstest.Must(f.t, err)
		if strings.Count(string(text), "\n") != 2 || !strings.Contains(string(text), "key_header") {
			f.t.Errorf("the dead letters are %.500s", text)
		}
		f.converge()
	})
}

func TestKeyedTargetsGetOnlyWhatIsSelected(t *testing.T) {
	toEachKeyedTarget(t, func(f *keyedFlow) {
		f.publish(1, 3, 3)
		want := maps.Clone(f.want)
		f.publish(4, 30, 3)
		f.source.Publish("orders.old", nil, []byte(`{"id":"filtered"}`))
		port, monitor := srtest.Monitor(f.t)
		config := f.config("key_field: id", "filter_subject: orders.new", "inspect_field: id", "inspect_duration: 1h") + monitor

		dry := replicate(f.t, config, "--dry-run")
		waitForMetric(f.t, port, "replicator_total_messages", 30)
		if dry.Stop(); len(f.Changes()) > 0 {
			f.t.Errorf("a dry run wrote %v", f.Changes())
		}

		replicate(f.t, config)
		waitForMetric(f.t, port, "replicator_stream_sequence", 30)
		if changes := f.Changes(); len(changes) != 3 || !maps.Equal(f.Documents(), want) {
			f.t.Errorf("the target got %v, want each sender's first", changes)
		}
	})
}

func TestKeyedTargetsRepeatNothingAfterACleanStop(t *testing.T) {
	toEachKeyedTarget(t, func(f *keyedFlow) {
		f.publish(1, 600, 7)
		sr := replicate(f.t, f.config("key_field: id", "rate_limit: 200"))
		natstest.Eventually(f.t, natstest.Patience, "progress", func() bool { return len(f.Changes()) > 20 })
		sr.Stop()
		replicate(f.t, f.config("key_field: id"))
		if f.converge(); len(f.Changes()) != 600 {
			f.t.Errorf("600 messages made %d changes", len(f.Changes()))
		}
	})
}

func TestKeyedTargetsTakeARecreatedSourceAsNew(t *testing.T) {
	toEachKeyedTarget(t, func(f *keyedFlow) {
		replicate(f.t, f.config("key_field: id"))
		for life, count := range []int{50, 10, 2} {
			f.publish(100*life+1, 100*life+count, 2)
			f.converge()
			f.source.DeleteStream("ORDERS")
			f.source.Stream(orders())
		}
	})
}

func TestADocumentFromAClockThatWasAheadGivesWayToUpdatesOnly(t *testing.T) {
	t.Parallel()
	search := targettest.NewSearch(t, nil, nil)
	f := newKeyedFlow(t, search.Destination)
	search.SetVersion("k0", uint64(time.Now().Add(time.Hour).UnixMilli())<<21|3<<3)
	f.publish(1, 20, 2)
	for _, name := range []string{"first", "replay"} {
		before := len(f.Changes())
		if sr := start(t, "copy", "--config", srtest.File(t, "sr.yaml", f.config("key_field: id", "name: "+name))); sr.Wait() != 0 {
			t.Fatal(sr.Output())
		}
		f.converge()
		for _, change := range f.Changes()[before:] {
			if name == "replay" && change.Body != f.want[change.ID] {
				t.Errorf("the replay wrote %s", change.Body)
			}
		}
	}
}

func TestALeaderThatLosesItsHTTPTargetHandsOver(t *testing.T) {
	t.Parallel()
	f := newKeyedFlow(t, targettest.NewEndpoint(t, nil).Destination)
	direct, own := f.URL, natstest.NewLink(t, 0, f.Link.Addrs[0])
	f.URL = "http://" + own.Addrs[0] + "/docs"
	port, monitor := srtest.Monitor(t)
	replicate(t, f.config("key_field: id", "leader_election_name: A")+monitor)
	f.publish(1, 10, 5)
	f.converge()

	f.URL = direct
	replicate(t, f.config("key_field: id", "leader_election_name: B"))
	own.Refuse()
	f.publish(11, 20, 5)
	natstest.Eventually(t, natstest.Patience, "the status to name the fault", func() bool {
		status := start(t, "status", fmt.Sprint("127.0.0.1:", port), "--json")
		status.Wait()
		return strings.Contains(status.Stdout(), "unreachable")
	})
	f.converge()
}

func TestCheckTriesAKeyedTarget(t *testing.T) {
	toEachKeyedTarget(t, func(f *keyedFlow) {
		path := srtest.File(f.t, "sr.yaml", f.config())
		if check := start(f.t, "check", "--config", path); check.Wait() != 0 || check.Line("target connection") == "" {
			f.t.Errorf("a healthy target gave:\n%s", check.Output())
		}
		f.Link.Refuse()
		if check := start(f.t, "check", "--config", path); check.Wait() == 0 || check.Line("unreachable") == "" {
			f.t.Errorf("a target that is down gave:\n%s", check.Output())
		}
	})
}

func TestAReplayedLetterOverwritesNoNewerDocument(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	f := newKeyedFlow(t, targettest.NewSearch(t, nil, func(a targettest.Action) (int, string) {
		if !mended.Load() && gjson.Get(a.Body, "n").Int() <= 2 {
			return http.StatusBadRequest, "mapper_parsing_exception"
		}
		return 0, ""
	}).Destination)
	f.publish(1, 3, 2)
	port, monitor := srtest.Monitor(t)
	config := f.config("key_field: id", "on_error: dead_letter", "dead_letter: {file: "+filepath.Join(t.TempDir(), "letters.jsonl")+"}")
	sr := replicate(t, config+monitor)
	waitForMetric(t, port, "replicator_stream_sequence", 3)
	sr.Stop()

	mended.Store(true)
	if replay := start(t, "admin", "dead-letters", "replay", "--config", srtest.File(t, "sr.yaml", config)); replay.Wait() != 0 {
		t.Fatal(replay.Output())
	}
	if got := f.Documents(); !maps.Equal(got, f.want) {
		t.Errorf("the index holds %v, want %v", got, f.want)
	}
}

func TestAReplayedLetterUndoesNoLaterChangeToABucket(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	f := newKeyedFlow(t, targettest.NewEndpoint(t, func(w http.ResponseWriter, _ *http.Request) bool {
		if !mended.Load() {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
		return !mended.Load()
	}).Destination)
	bucket, err := f.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "USERS"})
	natstest.Must(t, err)
	put := func(key, value string) {
		_, err := bucket.PutString(t.Context(), key, value)
		natstest.Must(t, err)
		f.want[key] = value
	}
	f.stream = "KV_USERS"
	config := f.config(toFile(t)...)
	for _, key := range []string{"kept", "changed", "deleted"} {
		put(key, "old")
	}
	exits(t, 0, byFile(t, "copy", config), "set 3 aside")

	mended.Store(true)
	put("changed", "new")
	natstest.Must(t, bucket.Delete(t.Context(), "deleted"))
	delete(f.want, "deleted")
	exits(t, 0, byFile(t, "copy", config))
	exits(t, 0, byFile(t, "admin dead-letters replay", config), "Replayed 1 of 3")
	f.converge()
}
