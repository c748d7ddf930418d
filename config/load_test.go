package config

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"gopkg.in/yaml.v3"
)

// oneFlow takes lines 1 to 5. Each setting is one more line of the flow.
func oneFlow(settings ...string) string {
	return between("nats://east", "nats://west", settings...)
}

func between(source, target string, settings ...string) string {
	text := fmt.Sprintf("name: EAST\nstreams:\n  - stream: DATA\n    source_url: %s\n    target_url: %s\n", source, target)
	for _, setting := range settings {
		text += "    " + setting + "\n"
	}
	return text
}

func load(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("sr.yaml", []byte(text), testConnectors()...)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return c
}

// refuse requires exactly one mistake for each of want, in order. In want, "…" is any text.
func refuse(t *testing.T, text string, want ...string) {
	t.Helper()
	_, err := Parse("sr.yaml", []byte(text), testConnectors()...)
	var mistakes *Error
	if !errors.As(err, &mistakes) {
		t.Errorf("got %v, want %q, for:\n%.2000s", err, want, text)
		return
	}
	got := strings.Split(err.Error(), "\n")
	ok := len(got) == len(want) && !strings.Contains(err.Error(), "hunter")
	for i := 0; ok && i < len(want); i++ {
		ok = regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(want[i]), "…", ".*")).MatchString(got[i])
	}
	if !ok {
		t.Errorf("got:\n%v\nwant %q, for:\n%.2000s", err, want, text)
	}
}

func TestEveryMistakeIsToldAtOnce(t *testing.T) {
	refuse(t, `name: EAST
monitor_prot: 8080
streams:
  - stream: DATA
    source_url: nats://east
    Taget_URL: nats://west
    max_age: soon
    zebra: 1
    loglevel: debug
  - stream: OTHER
    source_url: nats://east
    target_tls: {cert: a, kye: b}
max_age: 1h
`,
		"sr.yaml line 2: monitor_prot: unknown key; did you mean monitor_port?",
		"line 6: streams[0].Taget_URL: unknown key; did you mean target_url?",
		`line 7: streams[0].max_age: "soon" is not a duration`,
		"line 8: streams[0].zebra: unknown key; the nearest is",
		"line 9: streams[0].loglevel: …belongs at the top level",
		"line 10: streams[1].target_url: is required",
		"line 12: streams[1].target_tls.kye: unknown key; did you mean key?",
		"line 13: max_age: …belongs in a flow")
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	clean := oneFlow("max_age: 36h", "ephemeral: true", "start_sequence: 1000000", "start_time: 2026-01-31T09:00:00Z")
	utf16 := "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00"
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		utf16,
		"---\n# a note\n" + clean + "tls:\n---\n",
		strings.NewReplacer("name", "Name", "stream:", "STREAM:", "source_url", "Source_URL").Replace(clean),
		oneFlow("max_age: 1d12h", "ephemeral: Yes", "start_sequence: 1_000_000", `start_time: "2026-01-31 10:00:00+01:00"`),
		oneFlow("max_age: '1.5d'", `ephemeral: "true"`, "start_sequence: 1e6", "start_time: 2026-01-31t09:00:00z", `start_delta: ""`, "advisory: {}"),
		`{"name": "EAST", "streams": [{"stream": "DATA", "source_url": "nats://east", "target_url": "nats://west",
		  "max_age": "36h", "ephemeral": true, "start_sequence": 1000000, "start_time": "2026-01-31T09:00:00Z"}]}`,
	} {
		if got, want := load(t, text), load(t, clean); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives\n%+v, want\n%+v", text, got, want)
		}
	}
	if name := load(t, oneFlow("name: 007")).Streams[0].Name; name != "007" {
		t.Errorf("a name of digits became %s", name)
	}
}

func TestMalformedFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "holds no settings",
		"name: a\nlogfile:\u00a0b\nloglevel: c":  "line 2: …no-break space",
		"```yaml\nname: a\n```":                  "line 1: …remove the ```",
		"just words":                             "line 1: …key: value",
		"name: a\nstreams:\n\t- stream: b\n":     "line 3: …not tabs",
		"name: \xff\n":                           "UTF-8",
		oneFlow("tls: {ca: ${CA}}"):              "in quotes",
		oneFlow() + "---\nname: WEST\n":          "line 6: a second YAML document",
		oneFlow("Stream: X"):                     "line 6: streams[0].stream: is given twice; the first is on line 3",
		oneFlow() + "name: X\n":                  "line 6: name: is given twice",
		oneFlow("name: [a]"):                     "line 6: streams[0].name: must be a single value",
		oneFlow("name: {{ site }}"):              "line 6: streams[0].name: a key must be plain text",
		oneFlow("tls: true"):                     "must be a block of keys such as ca, cert, key",
		oneFlow("ephemeral: maybe"):              "not true or false",
		oneFlow("start_sequence: -1"):            "out of range",
		oneFlow("start_sequence: 1.000"):         "not a whole number",
		oneFlow("start_time: 2026-01-31"):        "with its zone",
		oneFlow("max_age: 60"):                   "not a duration",
		oneFlow("<<: 5"):                         "only a block",
		oneFlow() + "  -\n":                      "streams[1]: is empty",
		"name: a\nstreams:\n  stream: b\n":       "line 3: streams: must be a list",
		oneFlow("tls: &a {ca: *a}"):              "alias of itself",
		oneFlow() + strings.Repeat("#\n", 5<<20): "larger than 8 MiB",
	} {
		refuse(t, text, want)
	}
	if _, err := Load("absent.yaml"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestMistakesShowNoSecret(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	for text, want := range map[string]string{
		between("nats://u:hunter/2@east", "west"):      "line 4: streams[0].source_url: is not a URL",
		between("nats:/u:hunter2@east", "west"):        "is not a URL",
		between("nast://hunter2@east", "west"):         "did you mean nats://?",
		oneFlow("max_age: nats://u:hunter2@east"):      "the value is not a duration",
		oneFlow("max_age: ${SECRET}"):                  "from the environment is not a duration",
		oneFlow("tls: {key:hunter2}"):                  "unknown key",
		oneFlow("tls: {ca: a, 'nats://hunter2@b': c}"): "unknown key",
		oneFlow("tls: {ca: '-----BEGIN hunter2'}"):     "must name a file",
		oneFlow() + "control_token: *hunter2\n":        "line 6: …in quotes",
		oneFlow() + "control_token: !hunter2\n":        "line 6: control_token: …in quotes",
		oneFlow() + "control_token: &hunter2\n":        "line 6: control_token: …in quotes",
		between("east", "sink://a", "pick: [hunter2]"): "line 6: streams[0].pick: …cannot unmarshal",
	} {
		refuse(t, text, want)
	}
}

func TestVariables(t *testing.T) {
	const awkward = "a: [b] #c ${AGE} *d null"
	t.Setenv("TOKEN", awkward)
	t.Setenv("AGE", "2")
	t.Setenv("EMPTY", "")
	c := load(t, oneFlow("max_age: ${AGE}h${EMPTY}", "target_replicas: ${AGE}", "filter_subject: $KV.$AGE.$${AGE}.>")+
		"control_token: ${TOKEN}\nx-unused: ${UNSET_HERE} # ${UNSET_HERE}\n")
	if f := c.Streams[0]; c.ControlToken != awkward || f.MaxAge != 2*time.Hour || f.TargetReplicas != 2 || f.FilterSubject != "$KV.$AGE.${AGE}.>" {
		t.Errorf("got %+v", c)
	}
	refuse(t, between("${UNSET_HERE}", "west", "name: ${AGE:-1}", "tables: a"),
		"line 4: streams[0].source_url: the environment variable UNSET_HERE is not set", "line 6: streams[0].name: a variable is written ${NAME}")
}

func TestAnchors(t *testing.T) {
	const flows = "name: EAST\nstreams:\n  - {<<: *ends, stream: A}\n  - {Max_Age: 2h, stream: B, <<: [{target_url: north}, *ends]}\n"
	const ends = "&ends {source_url: east, target_url: west, max_age: 1h}\n"
	for _, parking := range []string{"x-ends: ", "defaults: ", ".tls: ", "stream: ", "templates:\n  ends: ", "templates:\n  - "} {
		c := load(t, parking+ends+flows)
		if a, b := c.Streams[0], c.Streams[1]; a.MaxAge != time.Hour || a.TargetURL != "west" || b.MaxAge != 2*time.Hour || b.TargetURL != "north" || b.SourceURL != "east" {
			t.Errorf("under %q: %+v", parking, c.Streams)
		}
	}
	refuse(t, "x-ends: &ends {source_url: east, target_url: west, max_aeg: 1h}\n"+flows, "line 1: streams[0].max_aeg: unknown key")
	refuse(t, oneFlow()+"tsl: &certs {ca: a}\n", "did you mean tls?")
}

// Each of these would take time or memory that grows with the square of its size.
func TestASmallFileThatAmountsToMuchIsRefused(t *testing.T) {
	lines := func(count int, format string) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, format+"\n", i, i+1)
		}
		return text.String()
	}
	const beats = "name: A\nheartbeats:\n  url: a\n"
	refuse(t, "x-a:\n- &a0 {k: 1}\n"+lines(3000, "- &a%[2]d {<<: *a%[1]d, k%[1]d: 1}")+beats+"  subjects: [{subject: b}]\n  headers: *a3000", "nested more than 32 deep")
	refuse(t, "name: A\nx-a: &a "+strings.Repeat("a", 200_000)+"\nstreams:\n"+lines(1000, "- {stream: S%d_%d, source_url: a, target_url: b, inspect_field: *a}"), "more than 500000 values")
	refuse(t, beats+"  subjects: [{subject: b}]\n  headers:\n"+lines(101, "    h%d: %d"), "headers: has more than 100 entries")
	refuse(t, beats+"  subjects:\n"+lines(10_001, "  - subject: s%d.%d"), "subjects: has more than 10000 entries")
	refuse(t, "name: A\nstreams: ["+strings.Repeat("a,", 40_001)+"]", "streams: has more than 40000 entries")
}

func TestAnAliasBombIsRefused(t *testing.T) {
	for _, form := range []string{"[%s]", "{<<: [%s]}"} {
		text := "x-0: &a0 {k: v}\n"
		for i := 1; i < 10; i++ {
			text += fmt.Sprintf("x-%d: &a%d "+form+"\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
		}
		refuse(t, text+"streams: *a9\n", "more than 500000 values")
	}
}

// sinkSettings and feedSettings stand for the connectors.
type sinkSettings struct {
	laneSettings `yaml:",inline"`
	Topic        string                  `yaml:"topic"`
	Gzip         *bool                   `yaml:"gzip"`
	Clusters     map[string]laneSettings `yaml:"clusters"`
	Pick         choice                  `yaml:"pick"`
	Token        string                  `yaml:"token"`
}

type laneSettings struct {
	Retry struct {
		Max      time.Duration `yaml:"max"`
		Statuses []int         `yaml:"statuses"`
	} `yaml:"retry"`
}

type choice struct{ numbers []int }

func (c *choice) UnmarshalYAML(n *yaml.Node) error { return n.Decode(&c.numbers) }

func (s *sinkSettings) Validate(flow *Flow, mistake Report) {
	if s.Topic == "" {
		s.Topic = flow.Name
	}
	if s.Retry.Max > time.Hour {
		mistake("retry.max", "must be at most %v", time.Hour)
	}
}

type feedSettings struct {
	Tables []string `yaml:"tables"`
	Token  string   `yaml:"token"`
}

func (s *feedSettings) Validate(_ *Flow, mistake Report) {
	if len(s.Tables) == 0 {
		mistake("tables", "is required")
	}
}

func testConnectors() []Connector {
	return []Connector{
		{Schemes: []string{"sink", "sink+https"}, Target: func() Settings { return &sinkSettings{} }},
		{Schemes: []string{"feed"}, Source: func() Settings { return &feedSettings{} }},
	}
}

func TestConnectorSettings(t *testing.T) {
	f := load(t, between("FEED://a", "sink+https://b", "tables: users", "Retry: {MAX: 1m, statuses: [429, 503]}", "gzip: no",
		"clusters: {EU: {retry: {statuses: 500}}}", "pick: [&one 1, *one]")).Streams[0]
	sink, feed := f.TargetSettings.(*sinkSettings), f.SourceSettings.(*feedSettings)
	if got := fmt.Sprint(feed.Tables, sink.Retry, *sink.Gzip, sink.Clusters, sink.Pick, sink.Topic); got != "[users] {1m0s [429 503]} false map[EU:{{0s [500]}}] {[1 1]}EAST" {
		t.Errorf("got %s", got)
	}
	for text, want := range map[string]string{
		between("east", "sink://b", "retry:", "  max: 2h"):          "line 7: streams[0].retry.max: must be at most 1h",
		between("feed://a", "west"):                                 "line 3: streams[0].tables: is required",
		between("feed://a", "west", "tabels: a"):                    "did you mean tables?",
		between("east", "west", "topic: a"):                         "line 6: streams[0].topic: is a setting for a target of sink://, and target_url is nats://",
		between("east", "ftp://b", "topic: a"):                      "ftp:// is unknown…nats, tls, ws, wss, context, sink, sink+https",
		between("east", "feed://b"):                                 "feed:// cannot be a target",
		between("east", "sink://b", "target_stream: X"):             "line 6: streams[0].target_stream: is a setting for a JetStream target",
		between("east", "sink://b", "clusters: {a: {}, a: {}}"):     "given twice",
		between("feed://a", "west", "tables: a", "ephemeral: true"): "line 7: streams[0].ephemeral: is a setting for a JetStream source",
		between("feed://a", "sink://b", "tables: a", "token: x"):    "ambiguous",
	} {
		refuse(t, text, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(oneFlow("partitions: 2", "filter_subject: a.{partition}", "rate_limit: 1MB/s", "inspect_header: A", "inspect_duration: 1d"))
	f.Add(between("feed://a", "sink://b", "tables: [a]", "clusters: {a: &r {retry: {max: 1s}}}", "<<: *r"))
	f.Add("name: a\nheartbeats: {url: b, headers: {A: b}, subjects: [{subject: c}]}\n")
	f.Add("? [a]\n: &b {<<: *b}\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse("f", []byte(text), testConnectors()...)
		var mistakes *Error
		if err != nil {
			if !errors.As(err, &mistakes) || len(mistakes.Mistakes) == 0 {
				t.Errorf("got %v", err)
			}
			return
		}
		if err := c.Validate(); err != nil || !reflect.DeepEqual(c, load(t, text)) {
			t.Errorf("validating again gives %v and %+v", err, c)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for _, flows := range []int{1000, 10_000} {
		text := []byte("x-a: &a {source_url: 'nats://u:p@east', target_url: west, max_age: 1h}\nname: EAST\nstreams:\n")
		for i := range flows {
			text = fmt.Appendf(text, "  - {<<: *a, stream: S%d}\n", i)
		}
		b.Run(fmt.Sprint(flows), func(b *testing.B) {
			for b.Loop() {
				if _, err := Parse("f", text); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
