package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestCheckTriesEverythingAndChangesNothing(t *testing.T) {
	p := ordersPair(t, 3)
	p.source.Stream(jetstream.StreamConfig{Name: "NOTICES", Subjects: []string{"notices.>"}})
	folder := t.TempDir()
	config := p.config("leader_election_name: fleet", "inspect_field: sender", "inspect_duration: 1h", "advisory: {subject: notices.%s.%v, reliable: true}",
		"on_error: dead_letter", "dead_letter: {subject: notices.dead}") +
		"state_store: " + filepath.Join(folder, "state") + "\nheartbeats: {url: " + p.sourceURL + ", leader_election: true, subjects: [{subject: notices.beat}]}\n"
	heard, err := p.target.Conn.SubscribeSync("orders.>")
	natstest.Must(t, err)
	before := everything(t, p.source, p.target)

	var lines []string
	for _, what := range []string{
		"configuration", "state_store", "heartbeat subject", "source connection", "source login", "source stream", "source consumer", "target connection",
		"target login", "target stream", "target subjects", "sizes", "write path: fast", "election bucket", "advisory subject", "dead letters",
	} {
		lines = append(lines, "^ok .*"+what)
	}
	exits(t, 0, byFile(t, "check", config), lines...)
	if after := everything(t, p.source, p.target); after != before {
		t.Errorf("the sites were\n%sand are\n%s", before, after)
	}
	natstest.Must(t, p.target.Conn.Flush())
	files, err := os.ReadDir(folder)
	if count, _, _ := heard.Pending(); count > 0 || len(files) > 0 || err != nil {
		t.Errorf("%d messages were published, and files written: %v %v", count, files, err)
	}
}

func TestCheckNamesEachFaultWithItsRemedy(t *testing.T) {
	t.Parallel()
	onTarget := func(cfg jetstream.StreamConfig) func(*pair) { return func(p *pair) { p.target.Stream(cfg) } }
	subjects := []string{"orders.>"}
	for _, c := range []struct {
		want     string
		status   int
		settings []string
		scene    func(*pair)
	}{
		{"FAIL.*target connection.*Remedy", 1, nil, func(p *pair) { p.linkTo("target", 0).Refuse() }},
		{"FAIL.*source stream.*Remedy: create it", 1, nil, func(p *pair) { p.source.DeleteStream("ORDERS") }},
		{"FAIL.*source subjects.*Remedy", 1, []string{"filter_subject: other.>"}, nil},
		{"FAIL.*target stream.*remove no_target_create", 1, []string{"no_target_create: true"}, nil},
		{"FAIL.*target stream.*3 replicas", 1, []string{"target_replicas: 3"}, nil},
		{"FAIL.*overlap those of stream OTHER.*Remedy", 1, nil, onTarget(jetstream.StreamConfig{Name: "OTHER", Subjects: []string{"orders.new"}})},
		{"FAIL.*target subjects.*do not cover", 1, nil, onTarget(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.old"}})},
		{"WARN.*target subjects.*do not cover", 0, nil, onTarget(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.new"}})},
		{"WARN.*sizes.*only 4096.*Remedy", 0, nil, onTarget(jetstream.StreamConfig{Name: "ORDERS", Subjects: subjects, MaxMsgSize: 4096})},
		{"FAIL.*sizes.*only 50.*Remedy", 1, nil, onTarget(jetstream.StreamConfig{Name: "ORDERS", Subjects: subjects, MaxMsgSize: 50})},
		{"FAIL.*target room.*is full.*Remedy", 1, nil, func(p *pair) {
			p.target.Stream(jetstream.StreamConfig{Name: "ORDERS", Subjects: subjects, MaxMsgs: 2, Discard: jetstream.DiscardNew})
			p.target.Fill("orders.new", 1, 2, 10)
		}},
		{"WARN.*write path: one message at a time.*--allow-fast", 0, []string{"no_target_create: true"}, onTarget(orders())},
		{"FAIL.*dead letters: no stream captures", 1, []string{"on_error: dead_letter", "dead_letter: {subject: dead}"}, nil},
		{"FAIL.*dead letters: .*is a folder", 1, []string{"on_error: dead_letter", "dead_letter: {file: .}"}, nil},
		{"WARN.*ORDERS/EAST: inspect_header: it samples", 0, []string{"inspect_header: Sender", "inspect_duration: 1h"}, nil},
		{"WARN.*headers: .*Nats-Msg-Id.*keep_msg_id", 0, nil, func(p *pair) { p.source.Publish("orders.new", nats.Header{nats.MsgIdHdr: {"1"}}, nil) }},
	} {
		t.Run(c.want, func(t *testing.T) {
			p := ordersPair(t, 3)
			if c.scene != nil {
				c.scene(p)
			}
			exits(t, c.status, byFile(t, "check", p.config(c.settings...)), c.want)
		})
	}
}

func TestCheckTriesLoginsAndPermissions(t *testing.T) {
	t.Parallel()
	target := natstest.Server(t, natstest.Client(nats.UserInfo("admin", "admin")), natstest.Config(`authorization { users: [
		{user: admin, password: admin}
		{user: reader, password: s3cret, permissions: {publish: {deny: ["orders.>", "$JS.API.STREAM.CREATE.>"]}}}
		{user: narrow, password: s3cret, permissions: {publish: {allow: ["$JS.API.STREAM.INFO.ORDERS"]}}}
	]}`))
	p := pairOf(t, natstest.Server(t), target)
	p.source.Stream(orders())
	p.fill(1, 1)
	p.targetURL = withLogin(target.URL(), "reader:s3cret")
	exits(t, 1, byFile(t, "check", p.config()), "FAIL.*target stream.*STREAM.CREATE", "FAIL.*target permissions.*orders.new")
	p.targetURL = withLogin(target.URL(), "narrow:s3cret")
	exits(t, 1, byFile(t, "check", p.config()), "FAIL.*target stream.*STREAM.CREATE", "WARN.*target permissions.*could not be tried.*_INBOX")
	p.targetURL = withLogin(target.URL(), "admin:s3cret")
	if sr := exits(t, 1, byFile(t, "check", p.config()), "FAIL.*target login.*Remedy"); sr.Line("s3cret") != "" {
		t.Error("the password was shown")
	}
}

func TestCheckKnowsTheAccountsLimits(t *testing.T) {
	t.Parallel()
	target := natstest.Server(t, natstest.Client(nats.UserInfo("app", "app")),
		natstest.Config(`accounts { APP { users: [{user: app, password: app}], jetstream {max_file: 1MB, max_streams: 1, max_bytes_required: true} } }`))
	p := pairOf(t, natstest.Server(t), target)
	p.source.Stream(orders())
	p.targetURL = withLogin(target.URL(), "app:app")
	exits(t, 1, byFile(t, "check", p.config()), "FAIL.*target room.*Remedy: set target_max_bytes")
	exits(t, 1, byFile(t, "check", p.config("target_max_bytes: 2000000")), "FAIL.*target room.*would reserve")
	exits(t, 0, byFile(t, "check", p.config("target_max_bytes: 500000")))
	target.Stream(jetstream.StreamConfig{Name: "OTHER", MaxBytes: 1000})
	exits(t, 1, byFile(t, "check", p.config("target_max_bytes: 500000")), "FAIL.*target room.*max_streams")
}

func TestCheckFindsTwoNewTargetsWithTheSameSubjects(t *testing.T) {
	p := ordersPair(t, 1)
	into := func(name string, settings ...string) string {
		return srtest.Flow("ORDERS", p.sourceURL, p.targetURL, append(settings, "name: "+name, "target_stream: "+name)...)
	}
	exits(t, 1, byFile(t, "check", srtest.Config("EAST", into("ONE"), into("TWO"))), "FAIL.*TWO: target subjects.*stream ONE")
	exits(t, 0, byFile(t, "check", srtest.Config("EAST", into("ONE"), into("TWO", "target_subject_prefix: two"))))
}

func TestCheckOfflineOnlyValidates(t *testing.T) {
	t.Parallel()
	link := natstest.NewLink(t, 0, natstest.FreeAddr(t))
	flow := func(setting string) string {
		return srtest.Config("EAST", srtest.Flow("ORDERS", link.URL(), link.URL(), "target_stream: COPY", setting))
	}
	exits(t, 0, byFile(t, "check", flow("target_initiated: true"), "--offline"), "is valid", "WARN.*target_initiated: ")
	result := decode[struct {
		OK       bool
		Findings []struct{ Result, Detail string }
	}](t, exits(t, 1, byFile(t, "check", flow("max_age: soon"), "--json")))
	if result.OK || len(result.Findings) == 0 || result.Findings[0].Result != "failure" || link.Accepted() > 0 {
		t.Errorf("%+v, after %d connections", result, link.Accepted())
	}
}
