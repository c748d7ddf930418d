package plan

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	js "github.com/nats-io/nats.go/jetstream"
)

func jsonNames(of reflect.Type) (names []string) {
	for field := range of.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() {
			names = append(names, name)
		}
	}
	return names
}

func expectNames(t *testing.T, of reflect.Type, known []string) {
	t.Helper()
	names := jsonNames(of)
	for _, name := range names {
		if !slices.Contains(known, name) {
			t.Errorf("%v has a new field, %q: decide what a flow and sr check make of it", of, name)
		}
	}
	for _, name := range known {
		if !slices.Contains(names, name) {
			t.Errorf("%v has no field %q", of, name)
		}
	}
}

func TestEveryStreamSettingIsDecided(t *testing.T) {
	known := []string{"name"}
	for _, s := range settings() {
		known = append(known, s.name)
		s.in(&js.StreamConfig{}) // panics unless the client has the field too
	}
	expectNames(t, reflect.TypeFor[server.StreamConfig](), known)
}

// Each limit stands beside what deals with it.
func TestEveryLimitIsDecided(t *testing.T) {
	for of, limits := range map[reflect.Type]map[string]string{
		reflect.TypeFor[server.JetStreamAccountLimits](): {
			"max_memory": "CheckAccount", "max_storage": "CheckAccount", "max_streams": "CheckAccount", "max_bytes_required": "CheckAccount",
			"memory_max_stream_bytes": "CheckAccount", "storage_max_stream_bytes": "CheckAccount",
			"max_consumers": "the check of the source's consumers", "max_ack_pending": "a consumer takes the lower limit",
		},
		reflect.TypeFor[server.JSLimitOpts](): {
			"max_duplicate_window": "AskLess",
			"max_ack_pending":      "a consumer takes the lower limit", "max_request_batch": "a pull asks for less",
			"max_batch_inflight_per_stream": "the flow sends single messages", "max_batch_inflight_total": "the flow sends single messages",
			"max_batch_timeout": "the flow opens another batch", "max_batch_size": "for atomic batches, which no flow sends",
			"max_ha_assets": "hidden from an account, as docs/check.md says", "default_max_consumers": "hidden from an account, as docs/check.md says",
		},
		reflect.TypeFor[server.JetStreamConfig](): {
			"max_memory": "a rehearsal, or CheckCluster", "max_storage": "a rehearsal, or CheckCluster",
			"strict": "AskLess", "domain": "the check of the connection", "unique_tag": "hidden from an account, as docs/check.md says",
			"store_dir": "no limit", "sync_interval": "no limit", "sync_always": "no limit", "compress_ok": "no limit",
		},
	} {
		expectNames(t, of, slices.Collect(maps.Keys(limits)))
	}
}
