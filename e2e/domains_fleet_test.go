package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

const electionStream = "KV_CHORIA_LEADER_ELECTION"

// remoteFleet runs two elected nodes with heartbeats and reliable advisories, which
// reach source only by url. saved is the same place, as the fields of a NATS context.
func remoteFleet(t *testing.T, source *natstest.Site, url, saved string) {
	p := pairOf(t, source, natstest.Server(t))
	p.sourceURL = url
	source.Stream(orders())
	source.Stream(jetstream.StreamConfig{Name: "ADVICE", Subjects: []string{"advice.>"}})
	source.Stream(jetstream.StreamConfig{Name: "BEATS", Subjects: []string{"beats.>"}})
	config := p.config(elected, "inspect_subject_token: 2", "inspect_duration: 1h", `advisory: {subject: "advice.%s.%v", reliable: true}`) +
		fmt.Sprintf("heartbeats: {url: %q, interval: 100ms, leader_election: true, subjects: [{subject: beats.EAST}]}\n", url)
	before := everything(t, source)
	exits(t, 0, byFile(t, "check", config), "will be created", "ADVICE captures", "BEATS captures")
	if after := everything(t, source); after != before {
		t.Errorf("the check changed\n%s to\n%s", before, after)
	}

	leader := replicate(t, config)
	source.Fill("orders.a", 1, 1, 10)
	source.WaitFor("ADVICE", 1)
	source.WaitFor("BEATS", 1)
	standby := monitor(t, config)
	standby.follows()
	standby.holdsSenders(1)
	exits(t, 0, byFile(t, "check", config), "exists, with a TTL")

	// With no TTL, only a watch that works can show that the leader has gone.
	bucket := source.Info(electionStream).Config
	bucket.MaxAge = 0
	_, err := source.JS.UpdateStream(t.Context(), bucket)
	natstest.Must(t, err)
	leader.Kill()
	beats := source.Count("BEATS")
	source.Fill("orders.a", 99, 99, 10)
	source.Fill("orders.b", 2, 2, 10)
	p.expect(1, 2)
	source.WaitFor("ADVICE", 2)
	source.WaitFor("BEATS", beats+2)
	if line := standby.Line("cannot read the advisory stream|advisories are delayed"); line != "" {
		t.Error(line)
	}

	home := t.TempDir()
	natstest.Must(t, os.MkdirAll(filepath.Join(home, "nats", "context"), 0o700))
	natstest.Must(t, os.WriteFile(filepath.Join(home, "nats", "context", "east.json"), []byte("{"+saved+"}"), 0o600))
	for _, place := range [][]string{{"--server", url}, {"--config", srtest.File(t, "sr.yaml", config)}, {"--context", "east"}} {
		args := append([]string{"admin", "advisories", "ADVICE", "--since", "1h"}, place...)
		sr := srtest.Start(t, []string{"XDG_CONFIG_HOME=" + home}, programs.SR(t), args...)
		if sr.Wait() != 0 || strings.Count(sr.Stdout(), " new ") != 2 {
			t.Errorf("with %s: %s", place[0], sr.Output())
		}
	}

	// The node finds its way back after an outage.
	source.Stop()
	source.Start()
	beats = source.Count("BEATS")
	source.Fill("orders.c", 3, 3, 10)
	p.expect(1, 3)
	source.WaitFor("ADVICE", 3)
	source.WaitFor("BEATS", beats+2)
}

func TestAFleetWorksInADomain(t *testing.T) {
	hub, leaf := hubAndLeaf(t, "")
	remoteFleet(t, leaf, hub.URL()+"?domain=leaf", fmt.Sprintf(`"url": %q, "jetstream_domain": "leaf"`, hub.URL()))
	if held := everything(t, hub); held != "" {
		t.Errorf("the hub has %s", held)
	}
}

func TestAFleetWorksThroughAnImport(t *testing.T) {
	t.Parallel()
	documented := documentedPermissions(t, mayRead, mayElect, mayElectImported, mayShareStatus, mayGossip, mayAdvise, mayRecall, mayBeat, mayCheck)
	permissions := strings.NewReplacer(
		"$JS.API.", "JS.owner.API.", "$KV.", "JS.owner.API.$KV.", "ADVISORIES", "ADVICE", "advisories.", "advice.", "heartbeats.", "beats.",
	).Replace(documented)
	site := natstest.Server(t, natstest.Client(nats.UserInfo("owner", "p")), natstest.Config(`accounts {
		OWNER { jetstream: on, users: [{user: owner, password: p}], exports: [
			{service: "$JS.API.>", response_type: stream}, {service: "$KV.>", response_type: stream}
			{service: "advice.>", response_type: stream}, {service: "beats.>", response_type: stream}
		] }
		GUEST { users: [{user: guest, password: p, permissions: `+permissions+`}], imports: [
			{service: {account: OWNER, subject: "$JS.API.>"}, to: "JS.owner.API.>"}
			{service: {account: OWNER, subject: "$KV.>"}, to: "JS.owner.API.$KV.>"}
			{service: {account: OWNER, subject: "advice.>"}}, {service: {account: OWNER, subject: "beats.>"}}
		] }
	}`))
	url := withLogin(site.URL(), "guest:p")
	remoteFleet(t, site, url+"?api_prefix=JS.owner.API", fmt.Sprintf(`"url": %q, "jetstream_api_prefix": "JS.owner.API"`, url))
}

func TestAnElectionWhoseKeysAreNotImportedSaysSo(t *testing.T) {
	p := importedSource(t, jetstream.LimitsPolicy, "stream")
	p.replicate(elected).WaitOutput(`imports \$KV.> under the api_prefix`)
	exits(t, 1, byFile(t, "check", p.config(elected)), `FAIL.*does not reach it`, `import \$KV.>`)
}

func TestAnElectionsDenialNamesTheSubjectInTheDomain(t *testing.T) {
	hub, _ := hubAndLeaf(t, "", natstest.Config(`no_auth_user: any
		accounts { A { jetstream: on, users: [{user: any}, {user: sr, password: sr, permissions: {publish: "$JS.API.>"}}] } }`))
	flow := srtest.Flow("ORDERS", withLogin(hub.URL(), "sr:sr")+"?domain=leaf", hub.URL(), elected)
	replicate(t, srtest.Config("EAST", flow)).WaitOutput("election bucket is unusable", `may not publish to \$JS.leaf.API.STREAM.INFO.`+electionStream)
}
