package streamread

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func newStream(t *testing.T) (*natstest.Site, jetstream.Stream, jsapi.Stream) {
	t.Parallel()
	site, pool := natstest.Server(t), natsconn.NewPool("test", nil)
	t.Cleanup(pool.Close)
	conn, err := pool.Get(t.Context(), config.Endpoint{URL: site.URL()})
	natstest.Must(t, err)
	return site, site.Stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}}), jsapi.Stream{Conn: conn, Name: "S"}
}

func TestScanVisitsExactlyItsRangeByFeedAndByGet(t *testing.T) {
	site, admin, stream := newStream(t)
	const total = 120
	subjectOf := map[uint64]string{}
	times := make([]time.Time, total+1)
	for seq := uint64(1); seq <= total; seq++ {
		subjectOf[seq] = fmt.Sprint("s.", seq*seq%7)
		site.Publish(subjectOf[seq], nats.Header{"Status": {"404"}}, nil) // nats.go's readers drop these
		stored, err := admin.GetMsg(t.Context(), seq)
		natstest.Must(t, err)
		times[seq] = stored.Time
		if seq%11 < 3 {
			natstest.Must(t, admin.DeleteMsg(t.Context(), seq))
			delete(subjectOf, seq)
		}
	}
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		r := connector.Range{Filter: rapid.SampledFrom([]string{"", "s.0", "s.4"}).Draw(t, "filter"), From: rapid.Uint64Range(0, total).Draw(t, "from")}
		if rapid.Bool().Draw(t, "by time") {
			r.Since = rapid.SampledFrom(times).Draw(t, "since")
		}
		last := rapid.Uint64Range(0, total).Draw(t, "last")
		retention := rapid.SampledFrom([]jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy}).Draw(t, "read as")
		var got, want []uint64
		for seq := r.From; seq <= last; seq++ {
			if subject, ok := subjectOf[seq]; ok && (r.Filter == "" || r.Filter == subject) && !times[seq].Before(r.Since) {
				want = append(want, seq)
			}
		}
		err := Scan(ctx, stream, retention, r, last, func(m *connector.Message) error {
			got = append(got, m.Position.Seq)
			return nil
		})
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("visited %v, %v; want %v", got, err, want)
		}
	})
	if n := site.Info("S").State.Consumers; n != 0 {
		t.Errorf("%d consumers are left", n)
	}
}

func TestAFeedWithLittleRoomStillBringsMessagesOfAnySize(t *testing.T) {
	site, _, stream := newStream(t)
	sizes := []int{10, 900_000, 10, 10, 300_000, 1_000_000, 10}
	for _, size := range sizes {
		site.Publish("s.a", nil, make([]byte, size))
	}
	feed, err := NewFeed(t.Context(), stream, connector.Range{}, Options{Ahead: func(bool) (int, bool) { return 1000, true }})
	natstest.Must(t, err)
	defer feed.Close(t.Context())
	var got []int
	for len(got) < len(sizes) {
		msgs, err := feed.Next(t.Context())
		natstest.Must(t, err)
		for _, m := range msgs {
			got = append(got, len(m.Data))
		}
	}
	if !slices.Equal(got, sizes) {
		t.Fatalf("read sizes %v, want %v", got, sizes)
	}
}

func TestAFeedFailsWhenAnotherReaderTakesAMessage(t *testing.T) {
	site, admin, stream := newStream(t)
	consumer, err := admin.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "C"})
	natstest.Must(t, err)
	feed, err := Attach(stream, consumer.CachedInfo(), Options{})
	natstest.Must(t, err)
	defer feed.Close(t.Context())
	site.Fill("s.a", 1, 2, 50)
	_, err = consumer.Next()
	natstest.Must(t, err)
	if msgs, err := feed.Next(t.Context()); !errors.Is(err, ErrConsumerLost) {
		t.Fatalf("read %d messages past a gap, with error %v", len(msgs), err)
	}
}

func TestSeqAtAgreesWithAndWithoutTheServersHelp(t *testing.T) {
	site, admin, stream := newStream(t)
	var times []time.Time
	for seq := uint64(1); seq <= 9; seq++ {
		site.Publish("s.a", nil, nil)
		m, err := stream.Get(t.Context(), seq)
		natstest.Must(t, err)
		times = append(times, m.Time)
	}
	natstest.Must(t, admin.DeleteMsg(t.Context(), 5))
	info := site.Info("S")
	old := *info
	old.Config.Metadata = nil
	for i, at := range times {
		for _, info := range []*jetstream.StreamInfo{info, &old} {
			// The deleted sequence and the one after it are the same place.
			got, err := stream.SeqAt(t.Context(), info, at.Add(1))
			if want := uint64(i + 2); err != nil || got != want && (min(got, want) != 5 || max(got, want) != 6) {
				t.Errorf("level %d: after message %d comes %d, %v", jsapi.Level(info), i+1, got, err)
			}
		}
	}
}

func FuzzParseDelivery(f *testing.F) {
	f.Add("", uint64(1), uint64(2), uint64(3))
	f.Add("$JS.ACK.........", uint64(0), uint64(1<<63), uint64(0))
	f.Fuzz(func(t *testing.T, junk string, seq, dseq, waiting uint64) {
		if d, ok := parseDelivery([]byte(junk)); !ok && d != (delivery{}) {
			t.Fatalf("%q gave %+v", junk, d)
		}
		want := delivery{seq: seq, dseq: dseq, waiting: waiting, nanos: 77}
		for _, format := range []string{"$JS.ACK.S.C.1.%d.%d.77.%d", "$JS.ACK._.hash.S.C.1.%d.%d.77.%d", "$JS.ACK.hub.hash.S.C.1.%d.%d.77.%d.more"} {
			if got, ok := parseDelivery(fmt.Appendf(nil, format, seq, dseq, waiting)); !ok || got != want {
				t.Fatalf("%s gave %+v, %v", format, got, ok)
			}
		}
	})
}
