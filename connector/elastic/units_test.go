package elastic

import (
	"bytes"
	"encoding/json"
	"maps"
	"testing"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

func TestClustersInheritRetry(t *testing.T) {
	s := Settings{Settings: lanes.Settings{Retry: Retry{Initial: time.Second, Max: time.Minute, Statuses: []int{429}}}}
	s.Index = Indices{">": "docs"}
	s.Clusters = map[string]Cluster{"far": {URL: "opensearch://far", Retry: Retry{Max: time.Hour}}}
	s.Validate(&config.Flow{TargetURL: "opensearch://near"}, func(key, format string, _ ...any) { t.Error(key, format) })
	if got := s.Clusters["far"].Retry; got.Initial != time.Second || got.Max != time.Hour || got.Covers(503) {
		t.Errorf("the cluster has %+v", got)
	}
}

func FuzzAppendObject(f *testing.F) {
	for _, seed := range []string{"{\n \"_id\": \"a\",\r\n \"n\": 9007199254740993, \"in\": {\"_id\": 1}\n}", `{"_id":1}`, `{"a":"_id"}`, "", "{}{}"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		line, err := appendObject(nil, body)
		if err != nil {
			return
		}
		var got, want map[string]json.RawMessage
		if json.Unmarshal(body, &want) != nil || json.Unmarshal(line, &got) != nil || bytes.ContainsRune(line, '\n') {
			t.Fatalf("%q gave %q", body, line)
		}
		delete(want, "_id")
		if !maps.EqualFunc(got, want, func(a, b json.RawMessage) bool { return bytes.Equal(a, bytes.ReplaceAll(b, []byte("\n"), []byte(" "))) }) {
			t.Fatalf("%q gave %q", body, line)
		}
	})
}

func TestAFaultOfTheIndexIsNotBlamedOnADocument(t *testing.T) {
	for reason, want := range map[string]bool{
		"no write index is defined for alias [orders]. The write index may be explicitly disabled": true,
		"pipeline with id [enrich] does not exist":                                                 true,
		"only write ops with an op_type of create are allowed in data streams":                     true,
		"mapper [no write index is defined for alias] cannot be changed from type [long]":          false,
	} {
		if aboutTheIndex(400, "illegal_argument_exception", reason) != want {
			t.Errorf("%q: want %t", reason, want)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte(`{"items":[{"index":{"status":409,"error":{"reason":"current version [99999999999999999999] is higher"}}}]}`))
	f.Add([]byte(`{"items":[{"index":{"status":201}}`))
	f.Fuzz(func(t *testing.T, reply []byte) {
		results, err := readResults(reply, 1)
		if err != nil {
			return
		}
		if !json.Valid(reply) {
			t.Fatalf("%q was taken for a reply", reply)
		}
		new(cluster).judge(&entry{Item: &lanes.Item{Message: &connector.Message{}, Stamp: 1}}, results[0])
	})
}
