package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/conf"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/replicator"
)

// The headings of docs/permissions.md.
const (
	mayConnect       = "Every connection"
	mayRead          = "Reading a limits stream"
	mayAck           = "Reading a work queue or an interest stream"
	mayDiscover      = "Finding streams by pattern"
	mayWrite         = "Writing exactly once"
	mayCreate        = "Creating the target"
	mayOnlyPublish   = "Publishing only"
	maySweep         = "Keeping a bucket in step"
	mayCheck         = "sr check"
	mayCutOver       = "sr cutover"
	mayElect         = "Election"
	mayShareStatus   = "Sharing status"
	mayElectImported = "Election through an import"
	mayGossip        = "Sampling"
	mayAdvise        = "Advisories"
	mayRecall        = "Reliable advisories"
	mayBeat          = "Heartbeats"
	maySetAside      = "Dead letters on a subject"
)

// documentedPermissions joins the manual's lists under these headings into a permissions block.
func documentedPermissions(t *testing.T, headings ...string) string {
	t.Helper()
	page, err := os.ReadFile("../docs/permissions.md")
	natstest.Must(t, err)
	joined := map[string][]any{}
	for _, heading := range append(headings, mayConnect) {
		block := regexp.MustCompile("(?s)# " + heading + "\n[^#]*?```conf\n(.*?)```").FindSubmatch(page)
		if block == nil {
			t.Fatalf("the page has no list under %q", heading)
		}
		lists, err := conf.Parse(string(block[1]))
		natstest.Must(t, err)
		for action, subjects := range lists {
			joined[action] = append(joined[action], subjects.([]any)...)
		}
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	natstest.Must(t, encoder.Encode(joined))
	return text.String()
}

// violations is a server's logger, and keeps what the server has denied.
type violations struct {
	mu     sync.Mutex
	denied []string
}

func (v *violations) Errorf(format string, args ...any) {
	if line := fmt.Sprintf(format, args...); strings.Contains(line, "Violation") {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.denied = append(v.denied, line)
	}
}

func (*violations) Noticef(string, ...any) {}
func (*violations) Warnf(string, ...any)   {}
func (*violations) Fatalf(string, ...any)  {}
func (*violations) Debugf(string, ...any)  {}
func (*violations) Tracef(string, ...any)  {}

// restrictedSite starts a server on which the URL's user has only these
// permissions. The test fails if it is denied anything other than tolerated.
func restrictedSite(t *testing.T, tolerated, permissions string) (site *natstest.Site, url string) {
	site = natstest.Server(t, natstest.Client(nats.UserInfo("admin", "admin")), natstest.Config(fmt.Sprintf(
		`accounts { A { jetstream: enabled, users: [{user: admin, password: admin}, {user: sr, password: sr, permissions: %s}] } }`,
		permissions)))
	var log violations
	site.Nodes[0].Embedded().SetLogger(&log, false, false)
	t.Cleanup(func() {
		log.mu.Lock()
		defer log.mu.Unlock()
		if tolerated != "" && len(log.denied) == 0 {
			t.Errorf("%s was not denied", tolerated)
		}
		for _, line := range log.denied {
			if tolerated == "" || !strings.Contains(line, tolerated) {
				t.Error(line)
			}
		}
	})
	return site, "nats://sr:sr@" + site.Nodes[0].Addr
}

func restrictedPair(t *testing.T, source, target []string) *pair {
	t.Parallel()
	p := &pair{t: t}
	p.source, p.sourceURL = restrictedSite(t, "", documentedPermissions(t, source...))
	p.target, p.targetURL = restrictedSite(t, "", documentedPermissions(t, target...))
	return p
}

const toArchive = "target_stream: ARCHIVE"

func archive() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "ARCHIVE", Subjects: []string{"orders.>"}}
}

func TestPermissionsForCopying(t *testing.T) {
	t.Parallel()
	for retention, source := range map[jetstream.RetentionPolicy][]string{
		jetstream.LimitsPolicy:    {mayRead},
		jetstream.InterestPolicy:  {mayRead, mayAck},
		jetstream.WorkQueuePolicy: {mayRead, mayAck},
	} {
		t.Run(retention.String(), func(t *testing.T) {
			p := restrictedPair(t, source, []string{mayWrite, mayCreate})
			stream := orders()
			stream.Retention = retention
			p.source.Stream(stream)
			sr := p.replicate(toArchive)
			p.target.Info("ARCHIVE")
			p.fill(1, 100)
			p.target.Expect("ARCHIVE", "orders.new", 1, 100)

			// The last copy is buried, so that the next start has to scan for it.
			sr.Kill()
			p.target.Fill("orders.foreign", 1, 1000, 10)
			p.fill(101, 200)
			sr = p.replicate(toArchive)
			p.target.Expect("ARCHIVE", "orders.new", 1, 200)
			sr.Stop()
			consumer, err := p.source.JS.Consumer(t.Context(), "ORDERS", durable)
			natstest.Must(t, err)
			if info := consumer.CachedInfo(); info.NumPending > 0 || info.NumAckPending > 0 {
				t.Errorf("the position was not saved: %+v", info)
			}
		})
	}
}

func TestPermissionsForAnExistingTarget(t *testing.T) {
	p := restrictedPair(t, []string{mayRead, maySetAside}, []string{mayWrite})
	p.source.Stream(orders())
	p.source.Stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}})
	target := archive()
	target.AllowBatchPublish, target.MaxMsgSize = true, 1000
	p.target.Stream(target)
	p.source.Fill("orders.new", 999, 999, 2000)
	p.fill(1, 100)

	sr := p.replicate(toArchive, "no_target_create: true", "start_delta: 1h", "filter_subject: orders.new",
		"on_error: dead_letter", "dead_letter: {subject: dead.EAST}")
	p.target.Expect("ARCHIVE", "", 1, 100)
	p.source.WaitFor("DEAD", 1)
	sr.Stop()
}

func TestPermissionsForABucket(t *testing.T) {
	t.Parallel()
	rename := strings.NewReplacer("ORDERS", "KV_A", "ARCHIVE", "KV_B", "orders.>", "$KV.B.>").Replace
	source, sourceURL := restrictedSite(t, "", rename(documentedPermissions(t, mayRead)))
	target, targetURL := restrictedSite(t, "", rename(documentedPermissions(t, mayWrite, mayCreate, maySweep)))
	bucket, err := source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "A"})
	natstest.Must(t, err)
	source.Fill("$KV.A.kept", 1, 1, 10)
	source.Fill("$KV.A.purged", 2, 2, 10)
	config := srtest.Config("EAST", srtest.Flow("KV_A", sourceURL, targetURL, "target_stream: KV_B"))
	sr := replicate(t, config)
	target.WaitFor("KV_B", 2)
	sr.Stop()

	natstest.Must(t, bucket.Purge(t.Context(), "purged"))
	natstest.Must(t, bucket.PurgeDeletes(t.Context(), jetstream.DeleteMarkersOlderThan(-1)))
	sr = replicate(t, config)
	natstest.Eventually(t, natstest.Patience, "the purge to follow", func() bool { return target.Count("KV_B") == 1 })
	sr.Stop()
}

func TestPermissionsForCommands(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			p := restrictedPair(t, []string{mayRead, mayAck, mayElect, mayShareStatus, mayCheck}, []string{mayWrite, mayCreate, mayBeat, mayCheck})
			stream := orders()
			stream.Retention = retention
			p.source.Stream(stream)
			p.target.Stream(jetstream.StreamConfig{Name: "BEATS", Subjects: []string{"heartbeats.>"}})
			p.fill(1, 10)
			file := srtest.File(t, "sr.yaml", p.config(toArchive, "leader_election_name: fleet")+
				fmt.Sprintf("heartbeats: {url: %q, subjects: [{subject: heartbeats.EAST}]}\n", p.targetURL))
			for _, command := range []string{"check", "copy", "check", "verify"} {
				if sr := start(t, command, "--config", file); sr.Wait() != 0 {
					t.Fatalf("sr %s: %s", command, sr.Output())
				}
			}
		})
	}
}

func TestPermissionsForACutover(t *testing.T) {
	p := restrictedPair(t, []string{mayRead, mayCutOver}, []string{mayWrite, mayCreate, mayCutOver})
	p.source.Stream(orders())
	p.fill(1, 10)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app", FilterSubject: "orders.new"})
	consume(t, p.source, "app", 3)
	exits(t, 0, byFile(t, "copy", p.config(toArchive)))
	sr := exits(t, 0, byFile(t, "cutover", p.config(toArchive), "--yes"), `^create .*sequence 4 .*\(done\)`, `^hand over .*\(done\)`)
	if line := sr.Line("warning"); line != "" {
		t.Error(line)
	}
}

func TestPermissionsForAPattern(t *testing.T) {
	t.Parallel()
	source, url := restrictedSite(t, "", documentedPermissions(t, mayRead, mayDiscover))
	target := natstest.Server(t)
	source.Stream(orders())
	source.Fill("orders.new", 1, 10, 10)
	sr := replicate(t, srtest.Config("EAST", srtest.Flow("ORD*", url, target.URL())))
	target.Expect("ORDERS", "", 1, 10)
	sr.Stop()
}

func TestPermissionsForPublishingOnly(t *testing.T) {
	t.Parallel()
	p := &pair{t: t}
	p.source, p.sourceURL = restrictedSite(t, "", documentedPermissions(t, mayRead))
	p.target, p.targetURL = restrictedSite(t, "$JS.API.STREAM.INFO.ARCHIVE", documentedPermissions(t, mayOnlyPublish))
	p.source.Stream(orders())
	p.target.Stream(archive())
	p.fill(1, 10)
	sr := p.replicate(toArchive, "no_target_create: true")
	p.target.Expect("ARCHIVE", "", 1, 10)
	sr.Stop()
}

func TestAMissingPermissionIsNamedAndWaitedFor(t *testing.T) {
	t.Parallel()
	const missing = "$JS.API.STREAM.CREATE.ARCHIVE"
	p := &pair{t: t, source: natstest.Server(t)}
	p.sourceURL = p.source.URL()
	p.target, p.targetURL = restrictedSite(t, missing, documentedPermissions(t, mayWrite))
	p.source.Stream(orders())
	p.fill(1, 10)
	p.replicate(toArchive).WaitOutput(alarm, regexp.QuoteMeta(missing))

	node := p.target.Nodes[0]
	text, err := os.ReadFile(node.ConfigFile())
	natstest.Must(t, err)
	granted := strings.Replace(string(text), documentedPermissions(t, mayWrite), documentedPermissions(t, mayWrite, mayCreate), 1)
	natstest.Must(t, os.WriteFile(node.ConfigFile(), []byte(granted), 0o600))
	p.target.Stop()
	p.target.Start()
	p.target.Expect("ARCHIVE", "", 1, 10)
}

func TestPermissionsForAFleet(t *testing.T) {
	p := restrictedPair(t, []string{mayRead, mayElect, mayShareStatus, mayGossip, mayAdvise, mayRecall}, []string{mayWrite, mayCreate, mayBeat, mayElect, mayShareStatus})
	p.source.Stream(orders())
	p.source.Stream(jetstream.StreamConfig{Name: "ADVISORIES", Subjects: []string{"advisories.>"}})
	p.target.Stream(jetstream.StreamConfig{Name: "BEATS", Subjects: []string{"heartbeats.>"}})

	config := p.config(toArchive, "leader_election_name: fleet", "inspect_subject_token: 2", "inspect_duration: 1h",
		`advisory: {subject: "advisories.%s.%v", reliable: true}`) +
		fmt.Sprintf("heartbeats: {url: %q, interval: 100ms, leader_election: true, subjects: [{subject: heartbeats.EAST}]}\n", p.targetURL)
	leader := replicate(t, config)
	p.source.Fill("orders.a", 1, 1, 10)
	p.source.WaitFor("ADVISORIES", 1)
	p.target.WaitFor("BEATS", 1)

	standby := monitor(t, config)
	standby.holdsSenders(1)
	standby.sees("the leader", func(fleet replicator.Fleet) bool { return len(fleet.Nodes) == 2 })
	leader.Kill()
	beats := p.target.Count("BEATS")
	p.source.Fill("orders.a", 99, 99, 10)
	p.source.Fill("orders.b", 2, 2, 10)
	p.target.Expect("ARCHIVE", "", 1, 2)
	p.source.WaitFor("ADVISORIES", 2)
	p.target.WaitFor("BEATS", beats+2)
	standby.Stop()
}
