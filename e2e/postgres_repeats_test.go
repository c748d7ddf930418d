//go:build integration

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// rewound is a row's versions 1 and 2 in a target whose duplicate window has
// forgotten the first and remembers the second, and a slot that is back before both.
type rewound struct {
	shop
	target *natstest.Site
	stream jetstream.Stream
	config string
}

func newRewound(t *testing.T, retention jetstream.RetentionPolicy, settings ...string) rewound {
	const window = 6 * time.Second
	r := rewound{shop: newShop(t), target: natstest.Server(t)}
	r.stream = r.target.Stream(batched(jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}, Retention: retention, Duplicates: window}))
	r.config = r.shop.config(r.target.URL(), append(settings, "slot: shop")...)
	sr := r.replicate(r.config)
	r.saveSlot()

	r.sql("insert into orders values (1, 1)")
	r.target.WaitFor("SHOP", 1)
	time.Sleep(window)
	r.sql("update orders set v = 2")
	r.target.WaitFor("SHOP", 2)
	sr.Stop()
	r.rewindSlot()
	return r
}

func (s shop) saveSlot() { s.sql("select pg_copy_logical_replication_slot('shop', 'earlier')") }

// rewindSlot does to the slot what a crash of the server would.
func (s shop) rewindSlot() {
	s.await("the slot to be free", "select not active from pg_replication_slots where slot_name = 'shop'")
	s.sql("select pg_drop_replication_slot('shop')")
	s.sql("select pg_copy_logical_replication_slot('earlier', 'shop')")
	s.sql("select pg_drop_replication_slot('earlier')")
}

func TestIntegrationPostgresRepeatsNothingOfALongRewind(t *testing.T) {
	const rows = 150_000
	s, target := newShop(t), natstest.Server(t)
	target.Stream(batched(jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}, Duplicates: 100 * time.Millisecond}))
	config := s.config(target.URL(), "slot: shop")
	sr := s.replicate(config)
	s.saveSlot()
	s.add(1, rows)
	target.WaitFor("SHOP", rows)
	sr.Stop()
	s.rewindSlot()

	s.add(rows+1, rows+1)
	replicate(t, config)
	s.awaitConfirmed()
	expectRows(t, target, rows+1)
}

// expectVersions runs sr until it has caught up.
func (r rewound) expectVersions(want ...int64) {
	r.t.Helper()
	replicate(r.t, r.config)
	r.awaitConfirmed()
	var got []int64
	for seq := r.target.Info("SHOP").State.FirstSeq; seq <= r.target.Info("SHOP").State.LastSeq; seq++ {
		m, err := r.stream.GetMsg(r.t.Context(), seq)
		natstest.Must(r.t, err)
		if v := gjson.GetBytes(m.Data, "data.v"); v.Exists() {
			got = append(got, v.Int())
		}
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("the target has the versions %v, want %v", got, want)
	}
}

func TestIntegrationPostgresGoesOnAfterTheTargetsLastChange(t *testing.T) {
	newRewound(t, jetstream.LimitsPolicy, "leader_election_name: shop").expectVersions(1, 2)
}

func TestIntegrationPostgresFindsItsLastChangeBehindOthers(t *testing.T) {
	r := newRewound(t, jetstream.LimitsPolicy)
	r.target.Fill("SHOP.public.others", 1, 2000, 20)
	r.target.Publish("SHOP.public.orders", nats.Header{nats.MsgIdHdr: {"another-ffffff-0-1"}}, nil)
	r.expectVersions(1, 2)
}

// A stream that runs out of room can refuse a change and store the next.
func TestIntegrationPostgresFillsAHoleBehindItsLastChange(t *testing.T) {
	s, target := newShop(t), natstest.Server(t)
	config := s.config(target.URL(), "slot: shop")
	sr := s.replicate(config)
	s.saveSlot()
	s.sql("insert into orders values (1, 1); update orders set v = 2; update orders set v = 3")
	target.WaitFor("SHOP", 3)
	sr.Stop()
	s.rewindSlot()

	copies := target.Messages("SHOP", "")
	target.DeleteStream("SHOP")
	stream := target.Stream(batched(jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}}))
	for _, m := range []*nats.Msg{copies[0], copies[2]} {
		target.Publish(m.Subject, m.Header, m.Data)
	}
	rewound{s, target, stream, config}.expectVersions(1, 3, 2, 3)
}

func TestIntegrationPostgresEndsOnTheNewestStateInAnEmptiedQueue(t *testing.T) {
	r := newRewound(t, jetstream.WorkQueuePolicy)
	for seq := range uint64(2) {
		natstest.Must(t, r.stream.DeleteMsg(t.Context(), seq+1))
	}
	r.expectVersions(1, 2)
}

func TestIntegrationPostgresToAnAccountThatCannotReadItsCopies(t *testing.T) {
	s := newShop(t)
	target := natstest.Server(t, natstest.Client(nats.UserInfo("admin", "a")), natstest.Config(`authorization { users: [{user: admin, password: a},
		{user: sr, password: s, permissions: {publish: ["SHOP.>", "$JS.API.STREAM.INFO.SHOP"]}}] }`))
	target.Stream(jetstream.StreamConfig{Name: "SHOP", Subjects: []string{"SHOP.>"}})
	config := s.config(strings.Replace(target.URL(), "//", "//sr:s@", 1), "slot: shop", "no_target_create: true")
	sr := s.replicate(config)
	s.saveSlot()
	s.add(1, 10)
	target.WaitFor("SHOP", 10)
	sr.Stop()
	s.rewindSlot()

	// Recent repeats keep their ids, and are dropped.
	s.add(11, 11)
	replicate(t, config)
	expectRows(t, target, 11)
}
