package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// fullSize leaves a message no room for a mark.
const fullSize = 4096

func smallPayloads() natstest.Option { return natstest.Config(fmt.Sprint("max_payload: ", fullSize)) }

// ringSite is a process of its own. In a ring one flow updates a stream while another
// makes a consumer on it, and the race detector finds fault with the server for that.
func ringSite(t *testing.T, options ...natstest.Option) *natstest.Site {
	return natstest.Server(t, append(options, natstest.Binary(programs.NATSServer(t)))...)
}

// ring is sites that each copy a stream to the next, all under one name.
type ring struct {
	t         *testing.T
	stream    string
	sites     []*natstest.Site
	ephemeral bool
}

func newRing(t *testing.T, stream string, sites ...*natstest.Site) *ring {
	return &ring{t: t, stream: stream, sites: sites}
}

func ordersRing(t *testing.T, size int) *ring {
	t.Helper()
	t.Parallel()
	r := newRing(t, "ORDERS")
	for range size {
		site := ringSite(t, smallPayloads())
		site.Stream(orders())
		r.sites = append(r.sites, site)
	}
	return r
}

// start returns once every flow has found its position.
func (r *ring) start() { r.startAs("SITE") }

func (r *ring) startAs(name string) {
	consumers := 2
	if r.ephemeral {
		consumers = 1
	}
	for i, from := range r.sites {
		to := r.sites[(i+1)%len(r.sites)]
		replicate(r.t, srtest.Config(name, srtest.Flow(r.stream, from.URL(), to.URL(), fmt.Sprint("ephemeral: ", r.ephemeral))))
	}
	for _, site := range r.sites {
		natstest.Eventually(r.t, natstest.Patience, "the flow's start", func() bool { return site.Info(r.stream).State.Consumers == consumers })
	}
}

// expect requires these payloads everywhere, in any order. Two laps of fences push out whatever would still come.
func (r *ring) expect(want ...int) {
	r.t.Helper()
	for lap := range 2 * len(r.sites) {
		fence := fmt.Sprint("orders.fence.", lap)
		r.sites[lap%len(r.sites)].Fill(fence, 1, 1, 10)
		for _, site := range r.sites {
			site.Expect("ORDERS", fence, 1, 1)
		}
	}
	for i, site := range r.sites {
		have := site.Numbers("ORDERS", "orders.new")
		if slices.Sort(have); !slices.Equal(have, want) {
			r.t.Errorf("site %d holds %v, want %v", i, have, want)
		}
	}
}

func TestNoMessageGoesRoundACircle(t *testing.T) {
	t.Parallel()
	for _, sites := range []int{2, 3} {
		for _, size := range []int{100, fullSize} {
			t.Run(fmt.Sprintf("%d sites, %d bytes", sites, size), func(t *testing.T) {
				r := ordersRing(t, sites)
				r.start()
				r.sites[0].Fill("orders.new", 1, 3, size)
				r.sites[1].Fill("orders.new", 4, 5, size)
				r.sites[0].Fill("orders.new", 1, 1, size) // the same content again is a message of its own
				r.expect(1, 1, 2, 3, 4, 5)
			})
		}
	}
}

func TestABareCopyDoesNotLapACircleOfEphemeralFlows(t *testing.T) {
	t.Parallel()
	for _, sites := range []int{2, 3} {
		t.Run(fmt.Sprint(sites, " sites"), func(t *testing.T) {
			r := ordersRing(t, sites)
			r.ephemeral = true
			r.start()
			last := r.sites[sites-1]
			last.Fill("orders.small", 1, 1, 10) // tells only the flow to the last site of the loop
			r.sites[0].WaitFor("ORDERS", 1)
			r.sites[0].Fill("orders.new", 1, 1, fullSize)
			last.WaitFor("ORDERS", 2)
			last.Fill("orders.last", 1, 1, 10)
			r.sites[0].Expect("ORDERS", "orders.last", 1, 1)
			r.expect(1)
		})
	}
}

func TestABareCopyDoesNotLapALongRing(t *testing.T) {
	r := ordersRing(t, 5)
	r.start()
	r.sites[1].Fill("orders.small", 1, 1, 10) // tells only the flow from site 0 of the ring
	r.sites[0].WaitFor("ORDERS", 1)
	r.sites[0].Fill("orders.new", 1, 1, fullSize)
	r.sites[4].WaitFor("ORDERS", 2)
	// A fence from the last site is behind the copy.
	r.sites[4].Fill("orders.last", 1, 1, 10)
	r.sites[0].Expect("ORDERS", "orders.last", 1, 1)
	r.sites[0].Expect("ORDERS", "orders.new", 1, 1)
}

func TestAnObjectThatIsChangedAtTheOtherSiteLeavesNothingBehind(t *testing.T) {
	s := newStores(t, "A", 0)
	s.put("early", 1, 300<<10)
	exits(t, 0, byFile(t, "copy", s.config()))
	newRing(t, "OBJ_A", s.source, s.target).startAs("EAST")
	s.put("late", 1, 300<<10)
	s.expect(map[string]int{"early": 1, "late": 1}, 0)
	s.source.Publish("$O.A.C.uploading", nil, []byte("the first chunk"))
	for _, name := range []string{"early", "late"} {
		_, err := s.copied().PutBytes(t.Context(), name, natstest.Payload(2, 100))
		natstest.Must(t, err)
	}
	natstest.Eventually(t, natstest.Patience, "two objects and an upload", func() bool { return s.source.Count("OBJ_A") == 5 })
	s.expect(map[string]int{"early": 2, "late": 2}, 0)

	s.rename("late", "later")
	s.expect(map[string]int{"early": 2, "later": 2}, 0)
}

func TestChunksThatACopyReplacedAreSweptByTheNextProcess(t *testing.T) {
	t.Parallel()
	for name, laterCopy := range map[string]bool{"the flow back has a checkpoint": false, "it has made a later copy": true} {
		t.Run(name, func(t *testing.T) {
			s := newStores(t, "A", 0)
			forth := s.config()
			if laterCopy {
				forth = srtest.Config("EAST", srtest.Flow("OBJ_A", s.sourceURL, s.targetURL, "ephemeral: true"))
			}
			want := map[string]int{s.put("image", 1, 300<<10).Name: 2}
			if laterCopy {
				want[s.put("other", 3, 100).Name] = 3
			}
			exits(t, 0, byFile(t, "copy", forth))
			s.source.Publish("$O.A.C.uploading", nil, []byte("the first chunk"))
			_, err := s.copied().PutBytes(t.Context(), "image", natstest.Payload(2, 100))
			natstest.Must(t, err)

			// The link carries the copies, and is cut before any purge can cross it.
			link := s.source.Link(200 * time.Millisecond)
			sr := replicate(t, srtest.Config("WEST", srtest.Flow("OBJ_A", s.targetURL, link.URL())))
			natstest.Eventually(t, natstest.Patience, "the new metadata", func() bool {
				info, err := s.from.GetInfo(t.Context(), "image")
				return err == nil && info.Size == 100
			})
			sr.Kill()
			link.Refuse()

			replicate(t, srtest.Config("WEST", srtest.Flow("OBJ_A", s.targetURL, s.sourceURL)))
			s.expect(want, -1) // the upload stays
		})
	}
}

func TestABareCopyDoesNotReturnToASiteWithMoreRoom(t *testing.T) {
	t.Parallel()
	r := newRing(t, "ORDERS", ringSite(t), ringSite(t, smallPayloads()))
	for _, site := range r.sites {
		site.Stream(orders())
	}
	r.sites[0].Fill("orders.new", 1, 2, fullSize)
	r.start()
	r.expect(1, 2)
}

func TestAOneWayFlowNeverJudgesByContent(t *testing.T) {
	r := ordersRing(t, 3)
	for _, site := range r.sites {
		site.Fill("orders.new", 1, 1, fullSize)
	}
	replicate(t, srtest.Config("EAST", srtest.Flow("ORDERS", r.sites[1].URL(), r.sites[2].URL())))
	r.sites[2].WaitFor("ORDERS", 2)
	replicate(t, srtest.Config("WEST", srtest.Flow("ORDERS", r.sites[0].URL(), r.sites[1].URL())))
	r.sites[2].WaitFor("ORDERS", 3)
}

func TestFullSizeValuesOfAKeySettle(t *testing.T) {
	t.Parallel()
	r := newRing(t, "KV_A", ringSite(t, smallPayloads()), ringSite(t, smallPayloads()))
	var kvs []jetstream.KeyValue
	for _, site := range r.sites {
		kv, err := site.JS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "A"})
		natstest.Must(t, err)
		kvs = append(kvs, kv)
	}
	r.start()
	put := func(site int, key string, n, size int) {
		_, err := kvs[site].Put(t.Context(), key, natstest.Payload(n, size))
		natstest.Must(t, err)
	}
	everywhere := func(key string, n int) {
		t.Helper()
		for i, kv := range kvs {
			natstest.Retry(t, fmt.Sprintf("reading %s at site %d", key, i), func(ctx context.Context) error {
				entry, err := kv.Get(ctx, key)
				if err == nil && natstest.Number(entry.Value()) != n {
					err = fmt.Errorf("it is %d, want %d", natstest.Number(entry.Value()), n)
				}
				return err
			})
		}
	}
	for n := 1; n <= 20; n++ {
		put(0, "key", n, fullSize)
	}
	everywhere("key", 20)
	for lap := 1; lap <= 4; lap++ {
		put(lap%2, "fence", lap, 10)
		everywhere("fence", lap)
	}
	if last := r.sites[0].Info("KV_A").State.LastSeq; last != 24 {
		t.Errorf("24 writes made %d where they began", last)
	}
	put(1, "key", 21, fullSize)
	everywhere("key", 21)
}
