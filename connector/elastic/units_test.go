package elastic

import (
	"bytes"
	"encoding/json"
	"maps"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/lanes"
)

func TestVersionsRiseAndRepeatWhateverTheClockDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now := time.Unix(1_700_000_000, 0)
		origin := connector.Origin{Identity: "a", Created: now}
		var v versions
		var msgs []connector.Message
		var given []uint64
		for i, step := range rapid.SliceOfN(rapid.IntRange(-3, 5), 1, 50).Draw(t, "clock steps") {
			now = now.Add(time.Duration(step) * time.Second)
			msgs = append(msgs, connector.Message{Time: now, Version: uint64(i + 1), Position: connector.Position{Seq: uint64(i + 1)}})

			v.begin(origin)
			for from := rapid.IntRange(0, i).Draw(t, "replay from"); from < i; from++ {
				if again := v.of(&msgs[from]); again != given[from] {
					t.Fatalf("message %d had version %d, and then %d", from+1, given[from], again)
				}
			}
			if given = append(given, v.of(&msgs[i])); i > 0 && given[i] <= given[i-1] {
				t.Fatalf("the versions are %v", given)
			}
		}
	})
}

func TestARecreatedSourceIsNewerWhateverItsNumbers(t *testing.T) {
	var v versions
	now, last := time.Now(), uint64(0)
	for _, seq := range []uint64{1 << 50, 1 << 40, 1} {
		now = now.Add(time.Millisecond)
		v.begin(connector.Origin{Identity: now.String(), Created: now})
		version := v.of(&connector.Message{Time: now, Version: seq, Position: connector.Position{Seq: seq}})
		if version <= last {
			t.Errorf("sequence %d got version %d after %d", seq, version, last)
		}
		last = version
	}
}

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
		entries := []entry{{Item: &lanes.Item{Message: &connector.Message{}, Stamp: 1}}}
		if err := new(cluster).answer(entries, reply); err == nil && !json.Valid(reply) {
			t.Fatalf("%q was taken for a reply", reply)
		}
	})
}
