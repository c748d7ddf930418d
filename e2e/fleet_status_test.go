package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
	"github.com/streamreplicator/sr/replicator"
)

// sees waits until the node's view of the fleet is as described.
func (m *monitored) sees(what string, holds func(replicator.Fleet) bool) {
	m.t.Helper()
	natstest.Retry(m.t, what, func(context.Context) error {
		_, body := m.request(http.MethodGet, "/status", "")
		var status struct{ Fleet replicator.Fleet }
		if err := json.Unmarshal([]byte(body), &status); err != nil || !holds(status.Fleet) {
			return fmt.Errorf("the status is %s", body)
		}
		return nil
	})
}

// seesFlow is sees for a fleet with one flow.
func (m *monitored) seesFlow(what string, holds func(replicator.FleetFlow) bool) {
	m.t.Helper()
	m.sees(what, func(fleet replicator.Fleet) bool { return len(fleet.Flows) == 1 && holds(fleet.Flows[0]) })
}

// seesNotices waits for one notice with each of the texts, and no other.
func (m *monitored) seesNotices(texts ...string) {
	m.t.Helper()
	m.sees(fmt.Sprint("the notices ", texts), func(fleet replicator.Fleet) bool {
		all, found := fmt.Sprint(fleet.Notices), len(fleet.Notices) == len(texts)
		for _, text := range texts {
			found = found && strings.Contains(all, text)
		}
		return found && (fleet.Verdict == replicator.AllReady) == (len(texts) == 0)
	})
}

// leaderAndStandby starts two nodes on a flow whose first message is at the source.
func leaderAndStandby(t *testing.T, config string) (leader, standby *monitored) {
	leader = monitor(t, config)
	leader.reaches(srtest.Metrics{"replicator_copied_messages": 1})
	standby = monitor(t, config)
	standby.follows()
	return leader, standby
}

// longLease keeps a flow with its leader on a loaded machine.
const longLease = "election: {lease: 1m}\n"

func TestAStandbyShowsAFlowAsItsLeaderSeesIt(t *testing.T) {
	p := ordersPair(t, 1)
	full := orders()
	full.MaxMsgs, full.Discard = 1, jetstream.DiscardNew
	p.target.Stream(full)
	leader, standby := leaderAndStandby(t, p.config(elected)+longLease)

	p.fill(2, 557)
	standby.seesFlow("the leader's trouble", func(f replicator.FleetFlow) bool {
		return f.LagMessages == 556 && f.Copied == 1 && strings.Contains(f.LastError, "maximum messages") && !f.Recovered && f.Concern != ""
	})
	exits(t, 0, []string{"status", standby.url()}, `^nodes: .*\(this one\)`, `^ORDERS .* 556 .*maximum messages`)
	exits(t, 0, []string{"status", "--config", standby.path}, `^nodes: \S+, \S+$`, `^ORDERS .* 556 .*maximum messages`)

	// What is the node's own stays so.
	standby.readiness(http.StatusOK)
	if own := standby.flows()[0]; own.State != replicator.Standby || own.LagMessages != 0 || standby.metric("replicator_lag_messages") != 0 {
		t.Errorf("the standby's own status is %+v", own)
	}

	p.updateTarget(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = -1 })
	standby.seesFlow("the recovery", func(f replicator.FleetFlow) bool { return f.Copied == 557 && f.Recovered && f.Concern == "" })

	leader.Stop()
	standby.sees("itself alone", func(fleet replicator.Fleet) bool {
		return len(fleet.Nodes) == 1 && fleet.Nodes[0].Flows == 1 && fleet.Verdict == replicator.AllReady
	})
}

func TestTheFlowOfASilentLeaderIsUnknown(t *testing.T) {
	p := ordersPair(t, 1)
	leader, standby := leaderAndStandby(t, p.config(elected)+longLease)
	standby.seesFlow("the leader's status", func(f replicator.FleetFlow) bool { return f.State == replicator.Copying })
	leader.Signal(syscall.SIGSTOP)
	standby.seesFlow("that it is stale", func(f replicator.FleetFlow) bool { return f.State == replicator.Unknown && f.LagUnknown })
	exits(t, 0, []string{"status", standby.url()}, `^nodes: .*\(silent\)`, `^ORDERS +EAST +unknown +- +unknown +unknown `)
	leader.Kill()
}

func TestNoticesReachEveryNode(t *testing.T) {
	p := ordersPair(t, 1)
	other := monitor(t, p.config(elected))
	config := p.config(elected) + srtest.Flow("LOGS_*", p.sourceURL, p.targetURL, elected) +
		fmt.Sprintf("heartbeats: {url: %q, interval: 200ms, subjects: [{subject: beats.EAST}]}\n", p.targetURL)
	troubled := monitor(t, config)
	troubled.rewrite(config + "no_such_setting: 1\n")
	troubled.Signal(syscall.SIGHUP)
	other.seesNotices("heartbeats are failing: beats.EAST", "no_such_setting", "no stream matches the pattern LOGS_*")
	troubled.WaitOutput("no stream matches the pattern")

	p.target.Stream(jetstream.StreamConfig{Name: "BEATS", Subjects: []string{"beats.>"}})
	p.source.Stream(jetstream.StreamConfig{Name: "LOGS_A"})
	troubled.rewrite(config)
	troubled.Signal(syscall.SIGHUP)
	other.seesNotices()
	other.sees("the flow that only the other node has", func(fleet replicator.Fleet) bool { return len(fleet.Flows) == 2 })
}

func TestTheLagIsUnknownWhileTheSourceIsDown(t *testing.T) {
	p := ordersPair(t, 1)
	link := p.linkTo("source", 0)
	sr := monitor(t, p.config())
	sr.seesFlow("no lag", func(f replicator.FleetFlow) bool { return f.Copied == 1 && !f.LagUnknown })
	link.Refuse()
	sr.seesFlow("an unknown lag, and the next try", func(f replicator.FleetFlow) bool {
		return f.State == replicator.Retrying && f.LagUnknown && f.RetryInSeconds > 0
	})
	link.Heal()
	sr.seesFlow("an idle flow's recovery", func(f replicator.FleetFlow) bool { return f.Recovered && !f.LagUnknown && f.Concern == "" })
}

func TestTheLagIsNeverZeroWhileAFlowStartsOnABacklog(t *testing.T) {
	p := ordersPair(t, 40)
	full := orders()
	full.MaxMsgs, full.Discard = 1, jetstream.DiscardNew
	p.target.Stream(full)
	p.linkTo("source", 100*time.Millisecond) // so that the start has many moments to look at
	monitor(t, p.config()).seesFlow("the backlog", func(f replicator.FleetFlow) bool {
		if f.LagMessages == 0 && (!f.LagUnknown || f.Concern == "") {
			t.Fatalf("with 40 waiting: %+v", f)
		}
		return f.LagMessages == 39
	})
}

func TestAKeyedFlowSaysWhenItTriesAgain(t *testing.T) {
	t.Parallel()
	f := newKeyedFlow(t, targettest.NewEndpoint(t, func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusInternalServerError)
		return true
	}).Destination)
	f.publish(1, 1, 1)
	sr := monitor(t, srtest.Config("EAST", srtest.Flow("ORDERS", f.source.URL(), f.URL, "retry: {initial: 10m, max: 10m}")))
	sr.seesFlow("the next try", func(f replicator.FleetFlow) bool { return f.RetryInSeconds > 60 && f.State != replicator.Copying })
	exits(t, 0, []string{"status", sr.url()}, `^ORDERS .*next try in \d+m`)
}

func TestARefusedLoginHandsTheFlowToAStandby(t *testing.T) {
	t.Parallel()
	target := natstest.Server(t, natstest.Client(nats.UserInfo("sr", "right")), natstest.Config("authorization {user: sr, password: right}"))
	p := pairOf(t, natstest.Server(t), target)
	p.source.Stream(orders())
	p.fill(1, 10)
	p.targetURL = withLogin(target.URL(), "sr:${PASSWORD}")
	refused := monitor(t, p.config(elected)+longLease, "PASSWORD=wrong")
	refused.readiness(http.StatusServiceUnavailable, "login refused")

	standby := monitor(t, p.config(elected)+longLease, "PASSWORD=right")
	p.expect(1, 10)
	// The node is ready again once it has stood by for a while, and the fleet still knows that it is of no use.
	refused.readiness(http.StatusOK)
	standby.seesNotices("cannot take over flow EAST of ORDERS: target: ")
}

func TestStatusIsSharedOnlyWhereAFlowElects(t *testing.T) {
	p := ordersPair(t, 1)
	tenant := natstest.Server(t)
	tenant.Stream(jetstream.StreamConfig{Name: "PRIVATE"})
	// Two URLs of one server are two places to elect, on one subject.
	p.source.Stream(jetstream.StreamConfig{Name: "AUDIT"})
	monitor(t, p.config(elected)+srtest.Flow("PRIVATE", tenant.URL(), p.targetURL, elected)+
		srtest.Flow("AUDIT", p.sourceURL+","+p.sourceURL, p.targetURL, elected)).reaches(srtest.Metrics{"replicator_active": 3})

	config := p.config(elected) + srtest.Flow("ABSENT", p.sourceURL, p.targetURL, elected)
	sr := exits(t, 0, byFile(t, "status", config), `^ORDERS +EAST`, `^AUDIT +EAST`, `^ABSENT +EAST +unknown`)
	if line := sr.Line("PRIVATE"); line != "" {
		t.Error(line)
	}
}

func TestAFleetWorksWithoutThePermissionToShareStatus(t *testing.T) {
	t.Parallel()
	p := &pair{t: t, target: natstest.Server(t)}
	p.targetURL = p.target.URL()
	p.source, p.sourceURL = restrictedSite(t, "$SR.STATUS.", documentedPermissions(t, mayRead, mayElect, mayCheck))
	p.source.Stream(orders())
	p.fill(1, 1)
	leader, standby := leaderAndStandby(t, p.config(elected)+longLease)
	leader.seesNotices()
	standby.seesNotices("may not subscribe to $SR.STATUS.CHORIA_LEADER_ELECTION.EAST")
	standby.readiness(http.StatusOK)
	exits(t, 0, []string{"status", standby.url()}, `^ORDERS +EAST +standby +\S+ +unknown +unknown `)
	exits(t, 1, []string{"status", "--config", standby.path}, "may not subscribe to")
	exits(t, 0, []string{"check", "--config", standby.path}, `fleet status.*may not subscribe to \$SR.STATUS.CHORIA_LEADER_ELECTION.EAST`)

	leader.Stop()
	p.fill(2, 10)
	p.expect(1, 10)
	standby.seesNotices()
}

func TestStatusByFileSaysWhyItHasNone(t *testing.T) {
	p := ordersPair(t, 0)
	exits(t, 1, byFile(t, "status", p.config()), "nothing in the configuration is elected")
	exits(t, 1, byFile(t, "status", p.config(), "8080"), "not both")
	exits(t, 1, byFile(t, "status", p.config(elected)), "no node was heard")
}
