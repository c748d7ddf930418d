package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// predicts requires check to pass and change nothing, and then the flow to copy payloads 1 to count.
func (p *pair) predicts(config string, count int, lines ...string) {
	p.t.Helper()
	before := everything(p.t, p.target)
	exits(p.t, 0, byFile(p.t, "check", config), lines...)
	if after := everything(p.t, p.target); after != before {
		p.t.Errorf("the target was\n%sand is\n%s", before, after)
	}
	sr := replicate(p.t, config)
	p.target.WaitFor("ORDERS", count) // the test's own consumers would not suit the limits
	sr.Stop()
	exits(p.t, 0, byFile(p.t, "verify", config), fmt.Sprintf("matches: %d messages", count))
}

// limitedSite has the account's limits in the syntax of its jetstream block, and gives a URL that logs in to it.
func limitedSite(t *testing.T, limits string, options ...natstest.Option) (*natstest.Site, string) {
	account := natstest.Config(`accounts { APP { users: [{user: app, password: app}], jetstream {` + limits + `} } }`)
	site := natstest.Server(t, append(options, account, natstest.Client(nats.UserInfo("app", "app")))...)
	return site, withLogin(site.URL(), "app:app")
}

// tieredSite is a cluster whose account has only the tier for as many replicas as it has servers. Only an operator's JWT can say that.
func tieredSite(t *testing.T, servers int) (*natstest.Site, string) {
	keys := func(pair nkeys.KeyPair, err error) (nkeys.KeyPair, string) {
		natstest.Must(t, err)
		public, err := pair.PublicKey()
		natstest.Must(t, err)
		return pair, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		natstest.Must(t, err)
		return token
	}
	operator, operatorID := keys(nkeys.CreateOperator())
	_, systemID := keys(nkeys.CreateAccount())
	account, accountID := keys(nkeys.CreateAccount())
	user, userID := keys(nkeys.CreateUser())
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.JetStreamTieredLimits[fmt.Sprint("R", servers)] = jwt.JetStreamLimits{DiskStorage: 1 << 30, MemoryStorage: 1 << 20, Streams: -1, Consumer: -1}
	seed, err := user.Seed()
	natstest.Must(t, err)
	login, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userID), account), seed)
	natstest.Must(t, err)
	file := srtest.File(t, "user.creds", string(login))

	site := natstest.Cluster(t, servers, natstest.Client(nats.UserCredentials(file)), natstest.Config(fmt.Sprintf(
		"operator: %q\nsystem_account: %q\nresolver: MEMORY\nresolver_preload {%q: %q, %q: %q}",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID,
		systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(claims, operator))))
	return site, site.Nodes[0].URL() + "?credentials=" + file
}

func TestCheckPredictsAnAccountWithOnlyAnR3Tier(t *testing.T) {
	atEachEnd(t, func(t *testing.T, end string) {
		t.Parallel()
		tiered, url := tieredSite(t, 3)
		p, cfg := pairOf(t, natstest.Server(t), tiered), orders()
		p.targetURL = url
		if end == "source" {
			p, cfg.Replicas = pairOf(t, tiered, p.source), 3
			p.sourceURL = url
		}
		p.source.Stream(cfg)
		p.fill(1, 20)
		if end == "target" {
			exits(t, 1, byFile(t, "check", p.config("target_replicas: 1")), "FAIL.*no tier R1")
		}
		p.predicts(p.config("leader_election_name: fleet"), 20, "WARN.*num_replicas is")

		p.fill(21, 30) // a second start reads the target
		p.predicts(p.config(), 30)
	})
}

func TestAReplicaTakesTheOnlyTierOfItsAccount(t *testing.T) {
	t.Parallel()
	tiered, url := tieredSite(t, 2)
	p := pairOf(t, natstest.Server(t), tiered)
	p.targetURL = url
	p.source.Stream(orders())
	p.fill(1, 20)
	exits(t, 0, byFile(t, "check", p.config(asReplica)))
	p.copyReplica(0)
	p.expectSame()
}

func TestCheckPredictsTheLimitsOfAccountsAndServers(t *testing.T) {
	t.Parallel()
	type edit = func(*jetstream.StreamConfig)
	maxBytes := func(size int64) edit { return func(cfg *jetstream.StreamConfig) { cfg.MaxBytes = size } }
	inMemory := func(cfg *jetstream.StreamConfig) { cfg.Storage = jetstream.MemoryStorage }
	for name, c := range map[string]struct {
		// Both ends have the account's and the server's limits, unless they are for the target alone.
		account, server string
		targetAlone     bool
		source          edit
		settings        []string
		// A flow that fails has that line, and any other may have a warning.
		fails, warns string
	}{
		"duplicate_window":                         {server: "limits {duplicate_window: 30s}", targetAlone: true, warns: "duplicate_window is 30s on the target and 2m0s on the source"},
		"duplicate_window and an election":         {server: "limits {duplicate_window: 1s}", settings: []string{"leader_election_name: fleet"}},
		"max_bytes_required and an election":       {account: "max_file: 8MB, max_bytes_required: true", source: maxBytes(4 << 20), settings: []string{"leader_election_name: fleet"}},
		"no room for an election":                  {account: "max_streams: 1", settings: []string{"leader_election_name: fleet"}, fails: "election bucket.*limit of 1 stream,"},
		"max_ack_pending":                          {account: "max_ack_pending: 5", server: "limits {max_ack_pending: 3}"},
		"max_request_batch":                        {server: "limits {max_request_batch: 2}"},
		"batch":                                    {server: "limits {batch {max_inflight_per_stream: 1, max_inflight_total: 1, max_msgs: 2, timeout: 1s}}"},
		"max_consumers":                            {account: "max_consumers: 2"},
		"disk_max_stream_bytes":                    {account: "disk_max_stream_bytes: 1MB", targetAlone: true, source: maxBytes(2 << 20), fails: "the account allows 1048576"},
		"max_file, with no room for headers":       {account: "max_file: 1MB", source: func(cfg *jetstream.StreamConfig) { cfg.MaxBytes, cfg.Discard = 1<<20, jetstream.DiscardNew }},
		"max_mem":                                  {account: "max_mem: 0", targetAlone: true, source: inMemory, warns: "storage is file on the target"},
		"max_file_store":                           {server: "max_file_store: 1MB", targetAlone: true, source: maxBytes(2 << 20), fails: "the server has no room.*max_file_store"},
		"max_file_store, with no room for headers": {server: "max_file_store: 1MB", source: func(cfg *jetstream.StreamConfig) { cfg.MaxBytes, cfg.Discard = 1<<20, jetstream.DiscardNew }},
		"max_memory_store":                         {server: "max_memory_store: 0", targetAlone: true, source: inMemory, fails: "the server has no room.*max_memory_store"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := &pair{t: t}
			p.target, p.targetURL = limitedSite(t, c.account, natstest.JetStream(c.server))
			if c.targetAlone {
				c.account, c.server = "", ""
			}
			p.source, p.sourceURL = limitedSite(t, c.account, natstest.JetStream(c.server))
			cfg := orders()
			if c.source != nil {
				c.source(&cfg)
			}
			p.source.Stream(cfg)
			p.fill(1, 20)
			config := p.config(c.settings...)
			if c.fails == "" {
				p.predicts(config, 20, c.warns)
				return
			}
			exits(t, 1, byFile(t, "check", config), "FAIL.*"+c.fails)
			replicate(t, config).WaitOutput(alarm)
		})
	}
}

func TestCheckCountsNewStreamsTogether(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ account, server string }{
		"account": {account: "max_file: 3MB"},
		"server":  {server: "max_file_store: 3MB"},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 1)
			p.source.Stream(jetstream.StreamConfig{Name: "AUDIT"})
			_, p.targetURL = limitedSite(t, c.account, natstest.JetStream(c.server))
			const size = "target_max_bytes: 2000000"
			exits(t, 0, byFile(t, "check", p.config(size)))
			exits(t, 1, byFile(t, "check", p.config(size)+srtest.Flow("AUDIT", p.sourceURL, p.targetURL, size)), "FAIL.*target room: the "+name+"|FAIL.*the account has \\d+ left")
		})
	}
}

func TestCheckSaysThatAClustersRoomCannotBeSeen(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t), natstest.Cluster(t, 2, natstest.Tune(func(o *server.Options) { o.JetStreamLimits.Duplicates = time.Minute })))
	p.source.Stream(orders())
	p.fill(1, 5)
	p.predicts(p.config("target_max_bytes: 100000"), 5, "WARN.*target room: max_bytes will reserve 100000", "WARN.*duplicate_window is 1m0s")
}

func TestCheckPredictsAPreparedTarget(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*jetstream.StreamConfig)
		fails  bool
	}{
		"allow_msg_counter": {func(cfg *jetstream.StreamConfig) { cfg.AllowMsgCounter = true }, true},
		"no_ack":            {func(cfg *jetstream.StreamConfig) { cfg.NoAck = true }, true},
		"max_consumers":     {func(cfg *jetstream.StreamConfig) { cfg.MaxConsumers = 1 }, false},
		"persist_mode":      {func(cfg *jetstream.StreamConfig) { cfg.PersistMode = jetstream.AsyncPersistMode }, false},
		"consumer_limits": {func(cfg *jetstream.StreamConfig) {
			cfg.ConsumerLimits = jetstream.StreamConsumerLimits{MaxAckPending: 1, InactiveThreshold: 2 * time.Second}
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 20)
			cfg := orders()
			c.change(&cfg)
			p.target.Stream(cfg)
			if c.fails {
				exits(t, 1, byFile(t, "check", p.config()), "FAIL.*target stream: .*"+name)
				p.replicate().WaitOutput(alarm, name)
			} else {
				p.predicts(p.config(), 20, "WARN.*"+name+" is ")
			}
		})
	}
}

func TestCheckFailsATargetThatWillRefusePartOfTheBacklog(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]func(cfg *jetstream.StreamConfig, sourceBytes int64){
		"max_msgs":  func(cfg *jetstream.StreamConfig, _ int64) { cfg.MaxMsgs = 19 },
		"max_bytes": func(cfg *jetstream.StreamConfig, sourceBytes int64) { cfg.MaxBytes = sourceBytes },
		"max_msgs_per_subject": func(cfg *jetstream.StreamConfig, _ int64) {
			cfg.MaxMsgsPerSubject, cfg.DiscardNewPerSubject = 19, true
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, cfg := ordersPair(t, 20), orders()
			cfg.Discard = jetstream.DiscardNew
			limit(&cfg, int64(p.source.Info("ORDERS").State.Bytes))
			p.target.Stream(cfg)
			exits(t, 1, byFile(t, "check", p.config()), "FAIL.*target room: .*refuse.*"+name)
			exits(t, 0, byFile(t, "check", p.config("start_sequence: 16")))
		})
	}
}

func TestCheckWarnsThatTheCopyOfAnInterestStreamFillsSooner(t *testing.T) {
	p, cfg := newPair(t), ordersOfAtMost(20)
	cfg.Retention = jetstream.InterestPolicy
	p.source.Stream(cfg)
	exits(t, 0, byFile(t, "check", p.config()), "WARN.*max_msgs.*slow consumer")
}

// A flow searches a target that others write to, and needs a consumer for that.
func TestCheckPredictsATargetWithNoRoomForAConsumer(t *testing.T) {
	p := ordersPair(t, 20)
	cfg := orders()
	cfg.MaxConsumers = 1
	_, err := p.target.Stream(cfg).CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "APP"})
	natstest.Must(t, err)
	p.target.Fill("orders.new", 101, 600, 10)
	exits(t, 0, byFile(t, "check", p.config()))
	exits(t, 0, byFile(t, "copy", p.config()))
	p.target.Fill("orders.new", 601, 1100, 10)
	p.fill(21, 30)
	exits(t, 0, byFile(t, "copy", p.config()))
	if count := p.target.Count("ORDERS"); count != 1030 {
		t.Errorf("the target has %d messages", count)
	}
}

func TestCheckNamesWhatTheTargetWillDoDifferently(t *testing.T) {
	t.Parallel()
	for setting, change := range map[string]func(*jetstream.StreamConfig){
		"allow_msg_counter":   func(cfg *jetstream.StreamConfig) { cfg.AllowMsgCounter = true },
		"allow_msg_schedules": func(cfg *jetstream.StreamConfig) { cfg.AllowMsgSchedules = true },
		"allow_atomic":        func(cfg *jetstream.StreamConfig) { cfg.AllowAtomicPublish = true },
		"discard":             func(cfg *jetstream.StreamConfig) { cfg.Discard, cfg.MaxMsgs = jetstream.DiscardNew, 100 },
		"retention":           func(cfg *jetstream.StreamConfig) { cfg.Retention = jetstream.InterestPolicy },
		"republish": func(cfg *jetstream.StreamConfig) {
			cfg.RePublish = &jetstream.RePublish{Source: ">", Destination: "seen.>"}
		},
		"consumer_limits": func(cfg *jetstream.StreamConfig) { cfg.ConsumerLimits.MaxAckPending = 10 },
		"subject_transform": func(cfg *jetstream.StreamConfig) {
			cfg.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "orders.>", Destination: "kept.>"}
		},
	} {
		t.Run(setting, func(t *testing.T) {
			p, cfg := newPair(t), orders()
			change(&cfg)
			p.source.Stream(cfg)
			if sr := exits(t, 0, byFile(t, "check", p.config()), "WARN.*stream settings: .*"+setting+"[ ,].*Remedy"); sr.Line("Choria") != "" {
				t.Error(sr.Line("Choria"))
			}
		})
	}
	t.Run("nothing", func(t *testing.T) {
		p := ordersPair(t, 1)
		for _, command := range []string{"check", "copy", "check"} {
			if line := exits(t, 0, byFile(t, command, p.config())).Line("WARN"); line != "" {
				t.Error(line)
			}
		}
	})
}
