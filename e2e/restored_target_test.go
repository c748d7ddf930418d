package e2e

import (
	"strconv"
	"testing"

	"github.com/nats-io/jsm.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// seedTarget fills the target from a backup of the source, without its consumers.
func (p *pair) seedTarget() { p.seed(p.target, "ORDERS") }

// seed restores a backup of one of the source's streams at a site.
func (p *pair) seed(site *natstest.Site, name string) {
	p.t.Helper()
	from, err := jsm.New(p.source.Conn, jsm.WithTimeout(natstest.Patience))
	natstest.Must(p.t, err)
	stream, err := from.LoadStream(name)
	natstest.Must(p.t, err)
	backup := p.t.TempDir()
	_, err = stream.SnapshotToDirectory(p.t.Context(), backup)
	natstest.Must(p.t, err)
	to, err := jsm.New(site.Conn, jsm.WithTimeout(natstest.Patience))
	natstest.Must(p.t, err)
	_, _, err = to.RestoreSnapshotFromDirectory(p.t.Context(), name, backup)
	natstest.Must(p.t, err)
}

func TestTargetSeededFromABackup(t *testing.T) {
	t.Parallel()
	testSeededTarget(t)
}

// testSeededTarget runs each case between two servers with these options.
func testSeededTarget(t *testing.T, options ...natstest.Option) {
	for name, test := range map[string]func(*testing.T, *pair){
		"replicate goes on after it":        replicateAfterABackup,
		"copy goes on after it":             copyAfterABackup,
		"the source has dropped some":       backupOfATrimmedSource,
		"others have written since":         backupBehindACompetingWriter,
		"a flow back returns none of it":    backupInATwoWayFlow,
		"a work queue":                      backupOfAWorkQueue,
		"cutover with no copy":              cutoverOntoABackup,
		"cutover after more copies":         cutoverOntoABackupAndCopies,
		"verify finds what is not copied":   verifyABackupThatIsBehind,
		"verify finds it stored twice":      verifyABackupThatWasCopiedAgain,
		"a chain from one backup":           func(t *testing.T, p *pair) { chainFromOneBackup(t, p, options...) },
		"a key changed since the backup":    backFlowKeepsANewerValue,
		"all of it is gone at the original": backFlowOfABackupThatIsGone,
		"a key deleted since the backup":    sweepOfARestoredBucket,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, pairOf(t, natstest.Server(t, options...), natstest.Server(t, options...)))
		})
	}
}

// seedWithTen puts payloads 1 to 10 on the source, and on the target by a backup.
func (p *pair) seedWithTen(retention jetstream.RetentionPolicy) {
	p.t.Helper()
	p.source.Stream(ordersWith(retention))
	p.fill(1, 10)
	p.seedTarget()
}

func replicateAfterABackup(t *testing.T, p *pair) {
	p.seedWithTen(jetstream.LimitsPolicy)
	p.fill(11, 15)
	exits(t, 0, byFile(t, "check", p.config()))
	sr := p.replicate()
	p.expect(1, 15)
	sr.Kill()
	p.fill(16, 20)
	p.replicate()
	p.expect(1, 20)
	exits(t, 0, byFile(t, "verify", p.config()), "matches: 20 messages")
}

func copyAfterABackup(t *testing.T, p *pair) {
	p.seedWithTen(jetstream.LimitsPolicy)
	exits(t, 0, p.byFlags("copy"), "copied 0 ")
	p.fill(11, 15)
	exits(t, 0, p.byFlags("copy"), "copied 5 ")
	p.expect(1, 15)
	exits(t, 0, p.byFlags("verify"), "matches: 15 messages")
}

func backupOfATrimmedSource(t *testing.T, p *pair) {
	p.seedWithTen(jetstream.LimitsPolicy)
	p.fill(11, 15)
	natstest.Must(t, ordersOn(t, p.source).Purge(t.Context(), jetstream.WithPurgeSequence(5)))
	natstest.Must(t, ordersOn(t, p.source).DeleteMsg(t.Context(), 10))
	p.replicate()
	p.expect(1, 15)
}

func backupBehindACompetingWriter(_ *testing.T, p *pair) {
	p.seedWithTen(jetstream.LimitsPolicy)
	p.target.Fill("orders.theirs", 1, 3, 10)
	p.fill(11, 15)
	p.replicate()
	p.target.Expect("ORDERS", "orders.new", 1, 15)
}

func backupInATwoWayFlow(t *testing.T, p *pair) {
	p.seedWithTen(jetstream.LimitsPolicy)
	r := newRing(t, "ORDERS", p.source, p.target)
	r.start()
	r.expect(1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
}

func backupOfAWorkQueue(t *testing.T, p *pair) {
	p.seedWithTen(jetstream.WorkQueuePolicy)
	p.fill(11, 15)
	p.replicate()
	waitForExactly(t, p.source, 0)
	startConsumer(t, p.target, "").expect(1, 15)
}

func cutoverOntoABackup(t *testing.T, p *pair) {
	p.seedWithTen(jetstream.LimitsPolicy)
	finish(t, addWorker(t, p.source), 7)
	exits(t, 0, p.byFlags("cutover", "--yes"))
	goesOnWith(t, p.target, "worker", 8, 9, 10)
}

func cutoverOntoABackupAndCopies(t *testing.T, p *pair) {
	p.seedWithTen(jetstream.LimitsPolicy)
	p.fill(11, 13)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "behind"})
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "ahead"})
	consume(t, p.source, "behind", 8)
	consume(t, p.source, "ahead", 11)
	exits(t, 0, byFile(t, "copy", p.config()))
	exits(t, 0, byFile(t, "cutover", p.config(), "--yes"))
	goesOnWith(t, p.target, "behind", 9, 10, 11, 12, 13)
	goesOnWith(t, p.target, "ahead", 12, 13)
	p.expect(1, 13)
}

func verifyABackupThatIsBehind(t *testing.T, p *pair) {
	p.seedWithTen(jetstream.LimitsPolicy)
	exits(t, 0, byFile(t, "verify", p.config(), "--wait", "100ms"), "matches: 10 messages")
	p.fill(11, 11)
	exits(t, 1, byFile(t, "verify", p.config(), "--wait", "100ms"), "1 missing")
}

func verifyABackupThatWasCopiedAgain(t *testing.T, p *pair) {
	p.seedWithTen(jetstream.LimitsPolicy)
	for seq := range uint64(10) {
		p.oldCopy(seq + 1)
	}
	exits(t, 1, byFile(t, "verify", p.config()), "DIFFERS")
}

func TestCutoverCountsTheJobsThatARestoredWorkQueueRepeats(t *testing.T) {
	t.Parallel()
	for _, finished := range []int{7, 10} {
		t.Run(strconv.Itoa(finished), func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersWith(jetstream.WorkQueuePolicy))
			worker := addWorker(t, p.source)
			p.fill(1, 10)
			p.seedTarget()
			finish(t, worker, finished)
			note := " " + strconv.Itoa(finished) + " messages will be repeated"
			exits(t, 0, p.byFlags("cutover", "--yes"), "create", note)
			exits(t, 0, p.byFlags("cutover"), "keep", note)
		})
	}
}
