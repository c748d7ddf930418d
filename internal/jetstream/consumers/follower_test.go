package consumers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestFollower(t *testing.T) { testFollower(t) }

func testFollower(t *testing.T, options ...natstest.Option) {
	t.Parallel()
	for name, c := range map[string]struct {
		test      func(*scene)
		retention js.RetentionPolicy
		servers   int
	}{
		"every policy":            {test: everyPolicyIsKept},
		"every policy, clustered": {test: everyPolicyIsKept, servers: 3},
		"edits":                   {test: editsAreFollowed},
		"edit after a restart":    {test: anEditAfterARestartIsFollowed},
		"behind":                  {test: neverPastTheReplica},
		"start sequence":          {test: aStartSequenceSkipsNothing},
		"pending":                 {test: pendingMessagesAreAcknowledged},
		"work queue":              {test: noJobIsDeleted, retention: js.WorkQueuePolicy},
		"holes":                   {test: holesAreFilled},
		"holes, clustered":        {test: holesAreFilled, servers: 3},
		"refused":                 {test: nothingChangesWithoutLeave},
		"random":                  {test: randomHistoriesSkipNothing},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.test(newScene(t, natstest.Server(t, options...), natstest.Cluster(t, max(c.servers, 1), options...), c.retention))
		})
	}
}

func everyPolicyIsKept(s *scene) {
	s.fill("abab")
	past := time.Now().Add(-time.Hour).UTC()
	configs := []js.ConsumerConfig{
		{Durable: "all", Metadata: map[string]string{"team": "a"}, MaxDeliver: 1},
		{Durable: "seq", DeliverPolicy: js.DeliverByStartSequencePolicy, OptStartSeq: 2, AckPolicy: js.AckAllPolicy},
		{Durable: "time", DeliverPolicy: js.DeliverByStartTimePolicy, OptStartTime: &past},
		{Durable: "new", DeliverPolicy: js.DeliverNewPolicy, MaxAckPending: 1},
		{Durable: "none", DeliverPolicy: js.DeliverNewPolicy, AckPolicy: js.AckNonePolicy, FilterSubjects: []string{"s.a", "s.c"}, MaxRequestBatch: 2},
		{Durable: "last", DeliverPolicy: js.DeliverLastPolicy, FilterSubject: "s.a"},
		{Durable: "each", DeliverPolicy: js.DeliverLastPerSubjectPolicy, FilterSubject: "s.*"},
	}
	s.declare(s.source, configs...)
	s.take(s.source, "each", 2)
	s.sync()
	s.fill("abcabcabc") // 5 to 13
	for _, cfg := range configs {
		s.take(s.source, cfg.Durable, 3)
	}
	s.sync()
	s.declare(s.target, configs...)
	for name, next := range map[string]uint64{"all": 4, "seq": 5, "time": 4, "new": 8, "none": 10, "last": 11, "each": 8} {
		if c := s.onReplica(name); c.NumAckPending > 0 {
			s.t.Errorf("consumer %s was given too much: %+v", name, c)
		}
		s.goesOnWith(name, next)
	}
}

func editsAreFollowed(s *scene) {
	ctx := s.t.Context()
	s.fill("ababab")
	s.declare(s.source, js.ConsumerConfig{Durable: "edited", FilterSubject: "s.a"}, js.ConsumerConfig{Durable: "again"}, js.ConsumerConfig{Durable: "gone"},
		js.ConsumerConfig{Name: "passing", InactiveThreshold: time.Hour}, js.ConsumerConfig{Durable: "SR_EAST", MaxAckPending: 1})
	s.declare(s.target, js.ConsumerConfig{Name: "reader", InactiveThreshold: time.Hour}, js.ConsumerConfig{Durable: "SR_ONWARD", MaxAckPending: 1})
	s.take(s.source, "edited", 2)
	s.take(s.source, "again", 5)
	s.sync()

	natstest.Must(s.t, s.source.JS.DeleteConsumer(ctx, "S", "gone"))
	natstest.Must(s.t, s.source.JS.DeleteConsumer(ctx, "S", "again"))
	configs := []js.ConsumerConfig{{Durable: "edited", FilterSubject: "s.b", AckWait: time.Hour}, {Durable: "again", AckPolicy: js.AckAllPolicy}}
	s.declare(s.source, configs...)
	s.take(s.source, "again", 1)
	s.sync()
	for name, want := range map[string]bool{"gone": false, "passing": false, "SR_EAST": false, "reader": true, "SR_ONWARD": true} {
		if got := s.onReplica(name) != nil; got != want {
			s.t.Errorf("the replica has consumer %s: %v", name, got)
		}
	}
	if cfg := s.onReplica("edited").Config; cfg.AckWait != time.Hour {
		s.t.Errorf("the settings are %+v", cfg)
	}
	s.goesOnWith("edited", 4, 6)
	s.goesOnWith("again", 2)
	s.declare(s.target, configs...)

	natstest.Must(s.t, s.target.JS.DeleteConsumer(ctx, "S", "edited"))
	s.sync()
	s.goesOnWith("edited", 4)
}

// A server answers a consumer's first edit with the settings and the state that it loaded from disk.
func anEditAfterARestartIsFollowed(s *scene) {
	s.fill("aaaaaaaa")
	s.declare(s.source, js.ConsumerConfig{Durable: "app"})
	s.take(s.source, "app", 1)
	s.sync()
	s.restartTarget()
	s.take(s.source, "app", 2)
	s.sync()

	edited := js.ConsumerConfig{Durable: "app", MaxDeliver: 7}
	s.declare(s.source, edited)
	s.take(s.source, "app", 2)
	s.sync()
	s.declare(s.target, edited)
	s.goesOnWith("app", 6)
}

func neverPastTheReplica(s *scene) {
	s.declare(s.source, js.ConsumerConfig{Durable: "app"})
	s.fill("aaa")
	s.fill("aaa", s.source)
	s.take(s.source, "app", 5)
	s.sync()
	if done := s.onReplica("app").Delivered.Stream; done != 3 {
		s.t.Errorf("it is done with %d, want 3", done)
	}
	s.fill("aaa", s.target)
	s.sync()
	s.goesOnWith("app", 6)
}

func aStartSequenceSkipsNothing(s *scene) {
	s.fill("aa")
	configs := []js.ConsumerConfig{
		{Durable: "each", DeliverPolicy: js.DeliverLastPerSubjectPolicy, FilterSubject: "s.*"},
		{Durable: "new", DeliverPolicy: js.DeliverNewPolicy},
	}
	s.declare(s.source, configs...)
	s.fill("aaaa")
	s.take(s.source, "each", 2)
	s.take(s.source, "new", 1)
	for range 2 {
		s.sync("each: its deliver policy, last_per_subject,", "new: its deliver policy, new,")
	}
	for _, cfg := range configs {
		if done := s.onReplica(cfg.Durable).Delivered.Stream; done != 3 {
			s.t.Errorf("%s is done with %d, want 3", cfg.Durable, done)
		}
		s.take(s.source, cfg.Durable, 3)
	}
	s.sync()
	s.declare(s.target, configs...)
	s.fill("a")
	s.goesOnWith("each", 7)
	s.goesOnWith("new", 7)
}

// A consumer that is restored with its state has messages pending.
func pendingMessagesAreAcknowledged(s *scene) {
	configs := []js.ConsumerConfig{
		{Durable: "all", DeliverPolicy: js.DeliverNewPolicy, AckPolicy: js.AckAllPolicy},
		{Durable: "explicit", DeliverPolicy: js.DeliverNewPolicy},
	}
	s.fill("aa")
	s.declare(s.source, configs...)
	s.declare(s.target, configs...)
	s.fill("aaaaaa")
	for _, cfg := range configs {
		s.take(s.source, cfg.Durable, 5)
		s.take(s.target, cfg.Durable, 3, 3, 4, 5)
	}
	s.sync()
	s.declare(s.target, configs...)
	for _, cfg := range configs {
		if c := s.onReplica(cfg.Durable); c.NumAckPending > 0 {
			s.t.Errorf("consumer %s still has %d pending", c.Name, c.NumAckPending)
		}
		s.goesOnWith(cfg.Durable, 8)
	}
}

func noJobIsDeleted(s *scene) {
	s.fill("abaaaa")
	s.declare(s.source, js.ConsumerConfig{Durable: "workers", FilterSubject: "s.a"})
	s.take(s.source, "workers", 3)
	s.sync()
	// The consumer is past job 2, which it now selects, and which the source still holds.
	s.declare(s.source, js.ConsumerConfig{Durable: "workers", FilterSubject: "s.*"})
	s.sync()
	s.target.Stop() // a server that starts deletes the jobs below an ack floor
	s.target.Start()
	s.target.Info("S")
	s.goesOnWith("workers", 2)
	if held := s.target.Raw("S", 5); held.Subject != "s.a" {
		s.t.Errorf("job 5 is %+v", held)
	}
}

func holesAreFilled(s *scene) {
	configs := []js.ConsumerConfig{{Durable: "known", MaxAckPending: 3}, {Durable: "new", DeliverPolicy: js.DeliverNewPolicy}, {Durable: "unknown"}}
	s.declare(s.source, configs...)
	s.sync()
	s.fill("aaaaaaaaa")
	for _, cfg := range configs {
		s.take(s.source, cfg.Durable, 7, 2, 5)
	}
	state := State{Delivered: 7, Pending: []uint64{5, 2}}
	for range 2 {
		states := map[string]State{"known": state, "new": state}
		warnings := s.finish(states)
		if len(warnings) > 1 && len(s.target.Nodes) > 1 { // a busy cluster can deliver too much, and the consumer is then put back
			warnings = s.finish(states)
		}
		if len(warnings) != 1 || !strings.Contains(warnings[0], "unknown: 2 messages") {
			s.t.Errorf("the warnings are %q", warnings)
		}
	}
	s.declare(s.target, configs...)
	s.goesOnWith("known", 2, 5, 8, 9)
	s.goesOnWith("new", 2, 5, 8, 9)
	s.goesOnWith("unknown", 2, 3)
}

func nothingChangesWithoutLeave(s *scene) {
	s.declare(s.source, js.ConsumerConfig{Durable: "moved"}, js.ConsumerConfig{Durable: "gone"})
	s.sync()
	s.fill("aa")
	s.take(s.source, "moved", 1)
	s.declare(s.source, js.ConsumerConfig{Durable: "made"})
	natstest.Must(s.t, s.source.JS.DeleteConsumer(s.t.Context(), "S", "gone"))
	promoted := errors.New("promoted")
	s.MayWrite = func(context.Context) error { return promoted }
	if _, err := s.Sync(s.t.Context(), s.source.Info("S"), s.target.Info("S")); !errors.Is(err, promoted) {
		s.t.Errorf("the error is %v", err)
	}
	if s.onReplica("made") != nil || s.onReplica("gone") == nil || s.onReplica("moved").Delivered.Stream > 0 {
		s.t.Error("the replica's consumers were changed")
	}
}

// Whatever happens at the source, the replica's consumer is next given what the source's would be.
func randomHistoriesSkipNothing(s *scene) {
	const seed, steps = 1, 150
	ctx, random := s.t.Context(), rand.New(rand.NewPCG(seed, 0))
	policies := []js.DeliverPolicy{js.DeliverAllPolicy, js.DeliverNewPolicy, js.DeliverLastPolicy}
	filters := []string{"s.*", "s.a", "s.b"}
	next := func(stream jsapi.Stream, c *js.ConsumerInfo) uint64 {
		m, err := stream.Next(ctx, c.Config.FilterSubject, durable.AckedThrough(c)+1)
		natstest.Must(s.t, err)
		if m == nil {
			return 0
		}
		return m.Position.Seq
	}
	for step := range steps {
		name := fmt.Sprint("c", random.IntN(3))
		c, err := s.Source.Consumer(ctx, name)
		natstest.Must(s.t, err)
		switch choice := random.IntN(10); {
		case c == nil || choice == 0:
			natstest.Must(s.t, s.Source.DeleteConsumer(ctx, name))
			s.declare(s.source, js.ConsumerConfig{Durable: name, DeliverPolicy: policies[random.IntN(3)], FilterSubject: filters[random.IntN(3)]})
		case choice == 1:
			s.declare(s.source, js.ConsumerConfig{Durable: name, DeliverPolicy: c.Config.DeliverPolicy, FilterSubject: filters[random.IntN(3)]})
		case choice < 5:
			s.fill("abbaab"[random.IntN(6):])
		default:
			s.take(s.source, name, random.IntN(int(c.NumPending)+1))
		}
		if random.IntN(2) == 0 {
			continue
		}
		_, err = s.Sync(ctx, s.source.Info("S"), s.target.Info("S"))
		natstest.Must(s.t, err)
		originals, err := s.Source.Consumers(ctx)
		natstest.Must(s.t, err)
		for _, original := range originals {
			if got, want := next(s.Target, s.onReplica(original.Name)), next(s.Source, original); got != want {
				s.t.Fatalf("seed %d, step %d: consumer %s goes on at %d, want %d", seed, step, original.Name, got, want)
			}
		}
	}
}

func TestAResetBackIsFollowed(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t), js.LimitsPolicy)
	s.fill("aaaa")
	s.declare(s.source, js.ConsumerConfig{Durable: "app"})
	s.take(s.source, "app", 4)
	s.sync()
	_, err := s.Source.ResetConsumer(t.Context(), "app", 2)
	natstest.Must(t, err)
	s.sync()
	s.goesOnWith("app", 2)
}

func TestAThresholdAndAPauseWaitForThePromotion(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t), js.LimitsPolicy)
	until := time.Now().Add(time.Hour)
	s.declare(s.source, js.ConsumerConfig{Durable: "app", InactiveThreshold: time.Minute, PauseUntil: &until})
	s.sync()
	if c := s.onReplica("app"); c.Paused || c.Config.InactiveThreshold > 0 {
		t.Errorf("on standby it is %+v", c)
	}
	s.source.Stop()
	natstest.Must(t, Promote(t.Context(), s.Target))
	if c := s.onReplica("app"); !c.Paused || c.Config.InactiveThreshold != time.Minute || c.Config.Metadata[deferredKey] != "" {
		t.Errorf("promoted, it is %+v", c)
	}
}

func TestTheNumberOfReplicasFollowsTheStream(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Cluster(t, 3), natstest.Server(t), js.LimitsPolicy)
	s.declare(s.source, js.ConsumerConfig{Durable: "app", Replicas: 3})
	s.sync("app: its num_replicas is 3")
}

func TestIdleConsumersCostOnlyTheSourcesList(t *testing.T) {
	t.Parallel()
	s := newScene(t, natstest.Server(t), natstest.Server(t), js.LimitsPolicy)
	s.fill("aa")
	for i := range 1000 {
		s.declare(s.source, js.ConsumerConfig{Durable: fmt.Sprint("c", i), MemoryStorage: true})
	}
	s.sync()
	s.sync()
	requests := func() []uint64 {
		source, target := s.Source.Conn.Stats().OutMsgs, s.Target.Conn.Stats().OutMsgs
		began := time.Now()
		s.sync()
		t.Log("a sync took", time.Since(began))
		return []uint64{s.Source.Conn.Stats().OutMsgs - source, s.Target.Conn.Stats().OutMsgs - target}
	}
	if got := requests(); !slices.Equal(got, []uint64{4, 0}) {
		t.Errorf("idle, the source and the target got %v requests", got)
	}
	s.take(s.source, "c7", 1)
	if got := requests(); !slices.Equal(got, []uint64{5, 2}) {
		t.Errorf("for one change, the source and the target got %v requests", got)
	}
}

func TestForReplicaKeepsUnknownFields(t *testing.T) {
	stream := &js.StreamConfig{Replicas: 1}
	for raw, want := range map[string]string{
		`{"durable_name":"a","later":9007199254740993,"num_replicas":3,"metadata":{"_nats.level":"5"}}`: `{"durable_name":"a","later":9007199254740993,"name":"a"}`,
		`{"name":"ephemeral"}`:                           "",
		`{"durable_name":"JS_SRC_1","sourcing":true}`:    "",
		`{"durable_name":"SR_EAST","max_ack_pending":1}`: "",
	} {
		if got, err := ForReplica([]byte(raw), stream, stream); err != nil || string(got) != want {
			t.Errorf("%s gives %s, %v", raw, got, err)
		}
	}
}
