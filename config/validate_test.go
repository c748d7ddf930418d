package config

import (
	"errors"
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestDefaults(t *testing.T) {
	want := &Config{
		Name: "EAST", MaxBuffer: 96 << 20, LogLevel: "info", Election: Election{Bucket: "CHORIA_LEADER_ELECTION"},
		Streams: []Flow{{
			Name: "EAST", Stream: "DATA", TargetStream: "DATA", SourceURL: "nats://east", TargetURL: "nats://west", OnError: Hold,
			InspectField: "id", InspectDuration: time.Hour, WarnDuration: 30 * time.Minute, MaxSenders: 5_000_000,
		}},
	}
	if got := load(t, oneFlow("inspect_field: id", "inspect_duration: 1h")); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestTheMostSpecificBlockWinsWhole(t *testing.T) {
	c := load(t, `
name: EAST
tls: {ca: site, cert: c, key: k}
choria: {seed_file: s, jwt_file: site}
election: {url: north}
heartbeats: {url: east, choria: {}, subjects: [{subject: a}]}
streams:
  - {stream: A, source_url: east, target_url: west, target_choria: {seed_file: s, jwt_file: end}}
  - {stream: B, source_url: east, target_url: west, tls: {ca: flow}, source_tls: {ca: end}, choria: {seed_file: s, jwt_file: flow}}
  - {stream: C, source_url: east, target_url: "sink://a"}
  - {stream: D, source_url: "feed://a", tables: a, target_url: west, tls: {ca: flow}}
`)
	if err := c.Validate(); err != nil {
		t.Fatal(err)
	}
	ends := []Endpoint{c.Heartbeats.Endpoint(), c.ElectionEndpoint(&c.Streams[1])}
	for _, f := range c.Streams {
		ends = append(ends, f.Source(), f.Target())
	}
	const siteTLS, siteChoria = "&{site c k} ", "&{s site }"
	for i, want := range []string{
		siteTLS + "&{  }", siteTLS + siteChoria,
		siteTLS + siteChoria, siteTLS + "&{s end }",
		"&{end  } &{s flow }", "&{flow  } &{s flow }",
		siteTLS + siteChoria, "<nil> <nil>",
		"&{flow  } <nil>", "&{flow  } " + siteChoria,
	} {
		if got := fmt.Sprint(ends[i].TLS, ends[i].Choria); got != want {
			t.Errorf("end %d has %s, want %s", i, got, want)
		}
	}
}

func TestElectionEndpoint(t *testing.T) {
	for text, want := range map[string]string{
		oneFlow():                                "nats://east",
		oneFlow() + "election: {url: north}\n":   "north",
		between("feed://a", "west", "tables: a"): "west",
	} {
		if c := load(t, text); c.ElectionEndpoint(&c.Streams[0]).URL != want {
			t.Errorf("not %s for:\n%s", want, text)
		}
	}
}

func TestHeartbeats(t *testing.T) {
	h := load(t, "name: east.example\nheartbeats:\n  url: a\n  leader_election: true\n  headers: {X-One: 1, Z: z}\n"+
		"  subjects: [{subject: a}, {subject: b, interval: 1s, headers: {X-One: own}}]\n").Heartbeats
	if got := fmt.Sprint(h.Subjects, h.Headers); got != "[{a 10s map[X-One:1 Z:z]} {b 1s map[X-One:own Z:z]}] map[X-One:1 Z:z]" {
		t.Errorf("got %s", got)
	}
	refuse(t, "name: EAST\nheartbeats:\n  headers: {a b: c}\n  subjects:\n    - subject: a.*\n",
		"line 2: heartbeats.url: is required", "line 3: heartbeats.headers.a b: is not a valid name", "line 5: heartbeats.subjects[0].subject: is not a subject")
}

func TestPartitions(t *testing.T) {
	c := load(t, between("east", "sink://a", "partitions: 3", "filter_subject: data.{partition}.>", "target_subject_prefix: p{partition}"))
	var got []string
	for _, f := range c.Streams {
		got = append(got, f.Name, f.FilterSubject, f.TargetSubjectPrefix, f.TargetSettings.(*sinkSettings).Topic)
	}
	if want := "EAST_0 data.0.> p0 EAST_0 EAST_1 data.1.> p1 EAST_1 EAST_2 data.2.> p2 EAST_2"; strings.Join(got, " ") != want {
		t.Errorf("got %q", got)
	}
}

func TestRules(t *testing.T) {
	const sampled = "inspect_field: id\n    inspect_duration: 1h"
	stream := func(name string, settings ...string) string {
		return strings.Replace(oneFlow(settings...), "DATA", name, 1)
	}
	site := func(name string) string { return strings.Replace(oneFlow(), "EAST", name, 1) }
	another := func(settings string) string { return "  - {source_url: a, target_url: b, " + settings + "}\n" }
	for text, want := range map[string]string{
		site(""):                             "line 1: name: is required",
		site("New York"):                     "line 1: name: must have no spaces",
		site("east.example"):                 "line 3: streams[0].name: is required here",
		"name: EAST":                         "streams: needs at least one flow",
		oneFlow() + "loglevel: inof":         "line 6: loglevel: …did you mean info?",
		oneFlow() + "monitor_port: 70000":    "monitor_port: must be",
		oneFlow() + "monitor_host: a:80":     "no port",
		oneFlow() + "max_buffer: 96":         "with no unit is in bytes",
		oneFlow() + "election: {bucket: a.}": "election.bucket",
		oneFlow() + "election: {lease: 1ms}": "at least 100ms",
		oneFlow() + "choria: {jwt_file: a}":  "line 6: choria.seed_file: is required",
		oneFlow() + "tls: {cert: a}":         "line 6: tls.key: is required",

		stream("a.b"):                       "line 3: streams[0].stream: must be",
		oneFlow("name: ../x"):               "line 6: streams[0].name: must have no",
		oneFlow() + another("stream: DATA"): "line 6: streams[1].name: duplicate: streams[0]",
		stream("B_C", "name: A", "leader_election_name: x") + another("stream: C, name: A_B, leader_election_name: y"):                        "election key SR_A_B_C",
		oneFlow("partitions: 2", "filter_subject: a.{partition}") + another("stream: DATA, name: EAST_1"):                                     "duplicate",
		stream("HB", "leader_election_name: x") + "election: {url: a}\nheartbeats: {url: b, leader_election: true, subjects: [{subject: c}]}": "heartbeats has the same election key",

		oneFlow("name: ü", "leader_election_name: x"):                           "election's key",
		between("feed://a", "sink://b", "tables: a", "leader_election_name: x"): "needs election.url",

		between("east?creds=x", "west"):                 "did you mean credentials?",
		between("a?domain=b", "a?api_prefix=$JS.b.API"): "feed its own source",

		between("east?credential=x", "west"):                     "did you mean credentials?",
		between("nats://east,nats://north", "north:4222"):        "line 5: streams[0].target_url: …feed its own source",
		between("localhost", "127.0.0.1", "name: a"):             "feed its own source",
		oneFlow("filter_subject: a.>.b"):                         "not a valid subject",
		oneFlow("filter_subject: a.{partition}"):                 "partitions: is required",
		oneFlow("partitions: 2"):                                 "must hold {partition}",
		oneFlow("partitions: 9", "filter_subject: .{partition}"): "not a valid subject",
		oneFlow("exclude: A"):                                    "needs a stream with a *",
		stream("D*", "target_stream: X"):                         "target_stream: cannot be set",
		oneFlow("target_subject_prefix: a.*"):                    "no wildcard",
		oneFlow("target_subject_remove: a.>"):                    "no wildcard",
		oneFlow("target_replicas: 7"):                            "from 1 to 5",
		oneFlow("target_retention: limit"):                       "did you mean limits?",
		stream("KV_A", "target_subject_prefix: east"):            "bucket unusable",
		stream("KV_A", "target_stream: OBJ_A"):                   "into each other",

		oneFlow("on_error: skip"):                                                                          "one of hold, dead_letter",
		oneFlow("on_error: dead_letter"):                                                                   "dead_letter: is required",
		oneFlow("dead_letter: {file: a}"):                                                                  "without on_error",
		oneFlow("on_error: dead_letter", "dead_letter: {file: a, subject: b}"):                             "exactly one",
		oneFlow("on_error: dead_letter", "dead_letter: {subject: a.b}", "filter_subject: a.*"):             "its own dead letters",
		between("feed://a", "sink://b", "tables: a", "on_error: dead_letter", "dead_letter: {subject: a}"): "use file",

		oneFlow("inspect_field: id"):                                 "line 6: streams[0].inspect_field: has no effect without inspect_duration",
		oneFlow("advisory: {subject: a}"):                            "without inspect_duration",
		oneFlow("inspect_duration: 1h"):                              "to name the sender",
		oneFlow("inspect_field: id", "inspect_duration: x"):          "not a duration",
		oneFlow("inspect_feild: id", "inspect_duration: 1h"):         "did you mean inspect_field?",
		oneFlow(sampled, "inspect_header: A"):                        "cannot be used with inspect_field",
		oneFlow(sampled, "warn_duration: 2h"):                        "must not be above inspect_duration",
		oneFlow(sampled, "advisory: {reliable: true}"):               "advisory.subject: is required",
		oneFlow("inspect_subject_token: -2", "inspect_duration: 1h"): "counts from 1",
	} {
		refuse(t, text, want)
	}

	for _, text := range []string{
		site("east.example") + "    name: east\n",
		oneFlow("name: ü+1"),
		oneFlow() + another("stream: OTHER"),
		oneFlow("start_at_end: true", "start_sequence: 5", "target_initiated: true", "target_retention: Work_Queue"),
		between("east", "east", "target_stream: COPY"),
		between("nats://a:p@east", "nats://b:p@east"),
		between("east?credentials=a", "east?credentials=b"),
		stream("D*", "exclude: [DX, '*_TMP']", "leader_election_name: x"),
		stream("KV_A", "target_stream: ARCHIVE", "target_subject_prefix: east"),
	} {
		if err := load(t, text).Validate(); err != nil {
			t.Errorf("the second time: %v", err)
		}
	}
}

func TestABucketRenamedByHandStillIs(t *testing.T) {
	text := strings.Replace(oneFlow("target_stream: KV_B", "target_subject_prefix: $KV.B", "target_subject_remove: $KV.A"), "DATA", "KV_A", 1)
	if f := load(t, text).Streams[0]; f.TargetSubjectPrefix != "" || f.TargetSubjectRemove != "" {
		t.Errorf("its subjects would be renamed twice: %+v", f)
	}
}

type embedded struct{ name string }

func (e *embedded) InProcessConn() (net.Conn, error) { return nil, errors.New(e.name) }

func TestAConfigBuiltInCode(t *testing.T) {
	east, west, sink := &embedded{"east"}, &embedded{"west"}, &sinkSettings{}
	c := Config{
		Name:       "EAST",
		Heartbeats: &Heartbeats{Server: east, Subjects: []HeartbeatSubject{{Subject: "a"}}},
		Streams: []Flow{
			{Stream: "A", SourceServer: east, TargetServer: west},
			{Stream: "B", SourceServer: east, TargetURL: "sink://a", TargetSettings: sink},
		},
	}
	first := &c.Streams[0]
	if err := errors.Join(c.Validate(), c.Validate()); err != nil || first.TargetStream != "A" || sink.Topic != "EAST" {
		t.Fatalf("got %v, %+v", err, c)
	}
	first.TargetServer, first.MaxAge = east, -time.Second
	c.Streams[1].TargetSettings = nil
	err := c.Validate()
	for _, want := range []string{"streams[0].max_age: must not be negative", "feed its own source", "streams[1].target_url: has the scheme sink://"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

type serverFunc func() (net.Conn, error)

func (f serverFunc) InProcessConn() (net.Conn, error) { return f() }

func TestAnEmbeddedServerThatWouldPanicIsAMistake(t *testing.T) {
	for want, server := range map[string]Server{"pass a pointer": serverFunc(nil), "a nil *config.embedded": (*embedded)(nil)} {
		c := Config{
			Name: "EAST", Streams: []Flow{{Stream: "A", SourceServer: server, TargetServer: server}},
			Election: Election{Server: server}, Heartbeats: &Heartbeats{Server: server, Subjects: []HeartbeatSubject{{Subject: "a"}}},
		}
		if err := c.Validate(); err == nil || strings.Count(err.Error(), want) != 4 {
			t.Errorf("got %v, want %q for each of four ends", err, want)
		}
	}
}
