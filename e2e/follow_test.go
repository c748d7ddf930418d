package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func (p *pair) updateSource(change func(*jetstream.StreamConfig)) {
	p.t.Helper()
	cfg := p.source.Info("ORDERS").Config
	change(&cfg)
	_, err := p.source.JS.UpdateStream(p.t.Context(), cfg)
	natstest.Must(p.t, err)
}

func (p *pair) waitForTarget(what string, holds func(jetstream.StreamConfig) bool) {
	p.t.Helper()
	natstest.Eventually(p.t, natstest.Patience, what, func() bool { return holds(p.target.Info("ORDERS").Config) })
}

func ordersOfAtMost(count int64) jetstream.StreamConfig {
	cfg := orders()
	cfg.MaxMsgs = count
	return cfg
}

func TestARaisedLimitReachesTheTargetBeforeTheMessagesThatNeedIt(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersOfAtMost(30))
	p.fill(1, 9)
	sr := p.replicate()
	p.expect(1, 9)
	p.updateSource(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 1000 })
	p.fill(10, 59)
	p.expect(1, 59)
	sr.WaitOutput("followed its source", "max_msgs")
	exits(t, 0, byFile(t, "verify", p.config()), "matches: 59 messages")
	if line := sr.Line(alarm); line != "" {
		t.Error(line)
	}
}

func TestATargetGetsWiderLimitsNewSubjectsAndNewFeatures(t *testing.T) {
	p := newPair(t)
	narrow := ordersOfAtMost(30)
	narrow.MaxBytes, narrow.MaxAge, narrow.MaxMsgsPerSubject, narrow.MaxMsgSize = 1<<20, time.Hour, 20, 2000
	p.source.Stream(narrow)
	p.fill(1, 1)
	sr := monitor(t, p.config())
	p.expect(1, 1)

	p.updateSource(func(cfg *jetstream.StreamConfig) {
		cfg.MaxMsgs, cfg.MaxBytes, cfg.MaxAge, cfg.MaxMsgsPerSubject, cfg.MaxMsgSize = -1, 2<<20, 0, 40, 9000
		cfg.AllowMsgTTL, cfg.AllowRollup, cfg.AllowDirect, cfg.AllowAtomicPublish = true, true, true, true
		cfg.Subjects, cfg.Description = append(cfg.Subjects, "returns.*"), "with returns"
	})
	p.waitForTarget("every setting to follow", func(cfg jetstream.StreamConfig) bool {
		limits := cfg.MaxMsgs == -1 && cfg.MaxBytes == 2<<20 && cfg.MaxAge == 0 && cfg.MaxMsgsPerSubject == 40 && cfg.MaxMsgSize > 9000
		features := cfg.AllowMsgTTL && cfg.AllowRollup && cfg.AllowDirect && cfg.AllowAtomicPublish
		return limits && features && slices.Contains(cfg.Subjects, "returns.*") && cfg.Description == "with returns"
	})
	p.source.Publish("returns.1", nats.Header{"Nats-TTL": {"1h"}}, natstest.Payload(2, 8000))
	p.expect(1, 2)
	if ttl := p.target.Messages("ORDERS", "returns.1")[0].Header.Get("Nats-TTL"); ttl != "1h" || len(sr.flows()[0].Differences) > 0 {
		t.Errorf("the copy's TTL is %q, and the status %+v", ttl, sr.flows())
	}
}

func TestATargetFollowsWithoutTheSourcesAdvisories(t *testing.T) {
	t.Parallel()
	source, url := restrictedSite(t, "ADVISORY.STREAM.UPDATED", `{subscribe: ["_INBOX.>"]}`)
	p := pairOf(t, source, natstest.Server(t))
	p.sourceURL = url
	p.source.Stream(ordersOfAtMost(30))
	sr := p.replicate()
	p.waitStarted()
	p.updateSource(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 1000 })
	p.waitForTarget("max_msgs", func(cfg jetstream.StreamConfig) bool { return cfg.MaxMsgs == 1000 })
	p.updateSource(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 2000 })
	p.fill(1, 1500) // before the next poll
	p.expect(1, 1500)
	if line := sr.Line("held up"); line != "" {
		t.Error(line)
	}
}

func TestATargetSettingOverridesAnEditOfTheSource(t *testing.T) {
	p := newPair(t)
	cfg := ordersOfAtMost(30)
	cfg.MaxAge = time.Hour
	p.source.Stream(cfg)
	sr := monitor(t, p.config("target_max_age: 2h", "target_max_bytes: 100000"))
	p.waitStarted()
	p.updateSource(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs, cfg.MaxAge = 1000, 0 })
	p.fill(1, 40)
	p.expect(1, 40)
	if got := p.target.Info("ORDERS").Config; got.MaxAge != 2*time.Hour || got.MaxBytes != 100_000 || len(sr.flows()[0].Differences) > 0 {
		t.Errorf("the target is %+v, and the status %+v", got, sr.flows())
	}
}

func TestWhatATargetDoesNotFollowIsReported(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prepared bool
		settings []string
		edited   int64
		want     string
	}{
		"a lower limit":                 {false, nil, 5, "max_msgs is 30 on the target and 5 on the source: the target keeps"},
		"a stream that sr did not make": {true, nil, 1000, "max_msgs is 30 on the target and 1000 on the source: the target drops"},
		"no_target_create":              {false, []string{"no_target_create: true"}, 1000, "max_msgs is 30 on the target and 1000 on the source"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(ordersOfAtMost(30))
			p.fill(1, 20)
			if c.prepared {
				p.target.Stream(ordersOfAtMost(30))
			}
			exits(t, 0, byFile(t, "copy", p.config()))
			sr := monitor(t, p.config(c.settings...))
			p.updateSource(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = c.edited })

			sr.reaches(srtest.Metrics{"replicator_differing_settings": 1})
			label := map[bool]string{true: "wider", false: "narrower"}[c.edited < 30]
			if _, metrics := sr.request(http.MethodGet, "/metrics", ""); !strings.Contains(metrics, `target="`+label+`",worker="EAST"} 1`) {
				t.Errorf("the target is not called %s", label)
			}
			sr.WaitOutput(alarm, c.want)
			sr.readiness(http.StatusOK)
			exits(t, 0, []string{"status", sr.url()}, "differs: "+c.want)
			exits(t, 0, byFile(t, "check", p.config(c.settings...)), "WARN.*"+c.want)
			p.expect(1, 20)

			p.updateSource(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 30 })
			sr.reaches(srtest.Metrics{"replicator_differing_settings": 0})
		})
	}
}

func TestAnEditThatTheTargetRefusesIsReportedAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t), natstest.Server(t, natstest.JetStream("max_file_store: 4MB")))
	cfg := ordersOfAtMost(30)
	cfg.MaxBytes = 1 << 20
	p.source.Stream(cfg)
	sr := p.replicate()
	p.waitStarted()
	p.updateSource(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs, cfg.MaxBytes = 1000, 8<<20 })
	p.fill(1, 50)
	p.expect(1, 50)
	sr.WaitOutput(alarm, "max_bytes is 1048576 on the target.*the edit was refused")
}

func TestAFlowStillKnowsAStreamThatItMadeAfterACutover(t *testing.T) {
	p := newPair(t)
	p.source.Stream(ordersOfAtMost(3))
	p.fill(1, 2)
	exits(t, 0, byFile(t, "copy", p.config()))
	exits(t, 0, byFile(t, "cutover", p.config(), "--yes"))
	declare(t, p.target, ordersOfAtMost(3))

	p.replicate()
	p.fill(3, 3)
	p.expect(1, 3)
	declare(t, p.target, ordersOfAtMost(3))
	p.updateSource(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 1000 })
	p.fill(4, 6) // too few to need allow_batched, which the application could not declare
	p.expect(1, 6)
	declare(t, p.target, ordersOfAtMost(1000))
}

func TestTheCopyOfAMirroredBucketHasReadableKeys(t *testing.T) {
	p := newPair(t)
	origin, err := p.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "A"})
	natstest.Must(t, err)
	_, err = p.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "EDGE", Mirror: &jetstream.StreamSource{Name: "A"}})
	natstest.Must(t, err)
	for _, key := range []string{"colour", "size.eu"} {
		_, err = origin.PutString(t.Context(), key, "of "+key)
		natstest.Must(t, err)
	}
	p.source.WaitFor("KV_EDGE", 2)

	config := srtest.Config("EAST", srtest.Flow("KV_EDGE", p.sourceURL, p.targetURL))
	exits(t, 0, byFile(t, "check", config), `\$KV.EDGE.> will overlap no other`)
	for range 2 { // the second finds nothing to repeat or to sweep
		exits(t, 0, byFile(t, "copy", config))
	}
	exits(t, 0, byFile(t, "verify", config), "matches: 2 messages")
	copied, err := p.target.JS.KeyValue(t.Context(), "EDGE")
	natstest.Must(t, err)
	entry, err := copied.Get(t.Context(), "size.eu")
	natstest.Must(t, err)
	if info := p.target.Info("KV_EDGE"); string(entry.Value()) != "of size.eu" || info.State.LastSeq != 2 {
		t.Errorf("the key has %q, in %+v", entry.Value(), info)
	}
}

func TestTheCopyOfABucketWithSeveralSourcesHasTheKeysOfAll(t *testing.T) {
	p := newPair(t)
	all := jetstream.KeyValueConfig{Bucket: "ALL"}
	for _, name := range []string{"A", "B"} {
		origin, err := p.source.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: name})
		natstest.Must(t, err)
		_, err = origin.PutString(t.Context(), "from."+name, name)
		natstest.Must(t, err)
		all.Sources = append(all.Sources, &jetstream.StreamSource{Name: name})
	}
	_, err := p.source.JS.CreateKeyValue(t.Context(), all)
	natstest.Must(t, err)
	p.source.WaitFor("KV_ALL", 2)

	config := srtest.Config("EAST", srtest.Flow("KV_*", p.sourceURL, p.targetURL))
	exits(t, 0, byFile(t, "check", config), "WARN.*KV_ALL.*sources is not set")
	exits(t, 0, byFile(t, "copy", config))
	exits(t, 0, byFile(t, "verify", config), "KV_ALL matches: 2 messages")
	exits(t, 0, byFile(t, "cutover", config, "--yes"), "warning: sources is not set")
	copied, err := p.target.JS.KeyValue(t.Context(), "ALL")
	natstest.Must(t, err)
	for _, name := range []string{"A", "B"} {
		entry, err := copied.Get(t.Context(), "from."+name)
		natstest.Must(t, err)
		if string(entry.Value()) != name {
			t.Errorf("the key from %s has %q", name, entry.Value())
		}
	}
}

func TestATargetGetsRoomForHeadersBeforeABurstNeedsIt(t *testing.T) {
	const count = 2000 // which nearly fill the source
	p, cfg := newPair(t), orders()
	cfg.MaxBytes = 300_000
	p.source.Stream(cfg)
	p.replicate()
	p.waitStarted()
	p.fill(1, count)
	p.expect(1, count)
}
