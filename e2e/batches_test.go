package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// declare does what an application does at each start.
func declare(t *testing.T, site *natstest.Site, cfg jetstream.StreamConfig) {
	t.Helper()
	_, err := site.JS.CreateStream(t.Context(), cfg)
	natstest.Must(t, err)
}

// farBehind is a pair whose target is an application's own stream, with a backlog that would take minutes one message at a time.
func farBehind(t *testing.T, source jetstream.StreamConfig) (p *pair, count int) {
	p, count = newPair(t), 3000
	p.source.Stream(source)
	p.fill(1, count)
	p.target.Stream(orders())
	p.linkTo("target", 40*time.Millisecond)
	return p, count
}

func TestAFlowThatKeepsUpLeavesAnApplicationsStreamAlone(t *testing.T) {
	p := ordersPair(t, 3)
	p.target.Stream(orders())
	edits, err := p.target.Conn.SubscribeSync("$JS.EVENT.ADVISORY.STREAM.UPDATED.>")
	natstest.Must(t, err)
	exits(t, 0, byFile(t, "check", p.config()), "^ok .*write path: .*whenever the flow needs the speed.*10058")
	sr := p.replicate()
	p.expect(1, 3)
	declare(t, p.target, orders())
	sr.Stop()
	if count, _, _ := edits.Pending(); count > 0 || sr.Line(alarm) != "" {
		t.Errorf("the target was edited %d times, with the log %s", count, sr.Output())
	}
}

func TestBatchesAreOnForABacklogAndOffAfterAStop(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			p, count := farBehind(t, ordersWith(retention))
			sr := p.replicate()
			p.expect(1, count)
			sr.WaitOutput("allow_batched is on", "CreateStream.*10058")
			exits(t, 0, byFile(t, "check", p.config()), "WARN.*write path: .*EAST/ORDERS/EAST has turned allow_batched on.*10058")
			sr.Stop()
			declare(t, p.target, orders())
		})
	}
}

func TestCopyTurnsBatchesOffWhenItEnds(t *testing.T) {
	p, count := farBehind(t, orders())
	exits(t, 0, p.byFlags("copy"), "allow_batched is on")
	p.expect(1, count)
	declare(t, p.target, orders())
}

func TestASuccessorTurnsOffTheBatchesOfAKilledFlow(t *testing.T) {
	p, count := farBehind(t, orders())
	first := p.replicate()
	p.expect(1, count)
	first.Kill()

	second := p.replicate()
	second.WaitOutput("allow_batched is on")
	second.Stop()
	declare(t, p.target, orders())
}

func TestBatchesThatAUserTurnedOnStayOn(t *testing.T) {
	p, count := farBehind(t, orders())
	p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.AllowBatchPublish = true })
	exits(t, 0, p.byFlags("copy"))
	p.expect(1, count)
	declare(t, p.target, batched(orders()))
}

// An application that updates its stream at each start turns allow_batched off under the flows, as each of them does to the other.
func TestBatchesThatAreTurnedOffUnderFlowsLoseAndRepeatNothing(t *testing.T) {
	const count, sites = 6000, 2
	p := ordersPair(t, count)
	hub := jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"sites.>"}}
	p.target.Stream(hub)
	p.linkTo("target", 20*time.Millisecond).Limit(500_000)
	var flows []*srtest.Process
	for i := range sites {
		flow := srtest.Flow("ORDERS", p.sourceURL, p.targetURL, fmt.Sprint("target_subject_prefix: sites.", i))
		flows = append(flows, replicate(t, srtest.Config(fmt.Sprint("SITE", i), flow)))
	}
	for step := 1; step <= 4; step++ {
		p.target.WaitFor("ORDERS", step*count/3)
		_, err := p.target.JS.UpdateStream(t.Context(), hub)
		natstest.Must(t, err)
	}
	for i := range sites {
		p.target.Expect("ORDERS", fmt.Sprintf("sites.%d.>", i), 1, count)
	}
	var log string
	for _, sr := range flows {
		sr.Stop()
		log += sr.Output()
	}
	if strings.Count(log, "allow_batched is on") < 2 {
		t.Error("batches were never turned on again")
	}
	declare(t, p.target, hub)
}
