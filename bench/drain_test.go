package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// drain is one backlog to move over one link.
type drain struct {
	name        string
	count, size int
	roundTrip   time.Duration
	replicas    int
}

// BenchmarkDrain moves a backlog with the server's mirror and then with sr, over links of the same length.
func BenchmarkDrain(b *testing.B) {
	const ms = time.Millisecond
	for _, d := range []drain{
		{"256B/0ms", 1_000_000, 256, 0, 1},
		{"256B/100ms", 1_000_000, 256, 100 * ms, 1},
		{"256Bx3/100ms", 500_000, 256, 100 * ms, 3},
		{"3KB/100ms", 250_000, 3000, 100 * ms, 1},
		{"3KB/250ms", 200_000, 3000, 250 * ms, 1},
		{"16KiB/100ms", 60_000, 16 << 10, 100 * ms, 1},
		{"16KiB/250ms", 40_000, 16 << 10, 250 * ms, 1},
		{"400KB/100ms", 2500, 400_000, 100 * ms, 1},
		{"400KB/250ms", 1600, 400_000, 250 * ms, 1},
	} {
		d.count = scaled(d.count)
		for _, where := range placements() {
			once(b, d.name+"/"+string(where), func(b *testing.B) map[string]float64 { return d.measure(b, where) })
		}
	}
}

func (d drain) measure(b *testing.B, where placement) map[string]float64 {
	source, leafAddrs := mirrorable(b, d.replicas)
	source.Stream(orders(d.replicas))
	source.Fill("orders.new", 1, d.count, d.size)

	mirror, _ := d.byMirror(b, natstest.NewLink(b, d.roundTrip, leafAddrs...), "ORDERS")
	rate, peak := d.bySR(b, source, where)
	return map[string]float64{"x-mirror": rate / mirror, "mirror-msgs/s": mirror, "sr-msgs/s": rate, "peak-MiB": peak}
}

// mirrorable starts a source that takes leaf connections, at these addresses.
func mirrorable(b *testing.B, servers int) (source *natstest.Site, leafAddrs []string) {
	source = site(b, servers, natstest.JetStream("domain: source"), natstest.EachConfig(func() string {
		addr := natstest.FreeAddr(b)
		leafAddrs = append(leafAddrs, addr)
		return fmt.Sprintf("leafnodes { listen: %q, compression: off, no_advertise: true }", addr)
	}))
	return source, leafAddrs
}

// byMirror gives the rate of arrival, and the whole time from the making of the mirror.
func (d drain) byMirror(b *testing.B, link *natstest.Link, name string) (rate, seconds float64) {
	remotes := strings.ReplaceAll(link.URL(), ",", `", "`)
	target := site(b, d.replicas, natstest.Named("target"), natstest.JetStream("domain: target"),
		natstest.Config(fmt.Sprintf(`leafnodes { remotes: [{urls: ["%s"], compression: off}] }`, remotes)))
	defer target.Stop()

	far, err := jetstream.NewWithDomain(target.Conn, "source")
	natstest.Must(b, err)
	natstest.Eventually(b, natstest.Patience, "the leaf connections", func() bool {
		_, err := far.Stream(b.Context(), name)
		return err == nil && link.Open() == d.replicas
	})
	began := time.Now()
	target.Stream(jetstream.StreamConfig{Name: name, Replicas: d.replicas, Mirror: &jetstream.StreamSource{Name: name, Domain: "source"}})
	defer target.DeleteStream(name) // or the kernel would write it out during sr's turn
	rate = d.timeArrival(b, target, name)
	return rate, time.Since(began).Seconds()
}

func (d drain) bySR(b *testing.B, source *natstest.Site, where placement) (rate, peak float64) {
	target := site(b, d.replicas)
	target.Stream(orders(d.replicas))
	port, monitor := srtest.Monitor(b)
	sr, _ := copyOrders(b, source, target, where, d.roundTrip, monitor+"profiling: true\n")

	if *profileFlag != "" {
		target.WaitFor("ORDERS", 1)
	}
	profiled := profile(b, port)
	rate, peak = d.timeArrival(b, target, "ORDERS"), sr.PeakMiB()
	natstest.Must(b, <-profiled)
	sr.Stop()

	if count, newest := target.Count("ORDERS"), target.Newest("ORDERS", ""); count != d.count || newest != d.count {
		b.Fatalf("the target holds %d messages up to payload %d, want %d", count, newest, d.count)
	}
	return rate, peak
}

// timeArrival returns the rate from the first message's arrival to the last one's, which leaves out connecting.
func (d drain) timeArrival(b *testing.B, target *natstest.Site, name string) float64 {
	stream, err := target.JS.Stream(b.Context(), name)
	natstest.Must(b, err)
	var began, moved time.Time
	for count, waiting := 0, time.Now(); count < d.count; time.Sleep(10 * time.Millisecond) {
		info, err := stream.Info(b.Context())
		natstest.Must(b, err)
		if now := int(info.State.Msgs); now > count {
			count, moved, waiting = now, time.Now(), time.Now()
			if began.IsZero() {
				began = moved.Add(-10 * time.Millisecond)
			}
		} else if time.Since(waiting) > natstest.Patience {
			b.Fatalf("stuck at %d of %d messages", count, d.count)
		}
	}
	return float64(d.count) / moved.Sub(began).Seconds()
}

// profile saves a profile in the background, if one was asked for.
func profile(b *testing.B, port int) <-chan error {
	done := make(chan error, 1)
	if *profileFlag == "" {
		done <- nil
	} else {
		srtest.Scrape(b, port)
		go func() { done <- saveProfile(port, *profileFlag) }()
	}
	return done
}

func saveProfile(port int, path string) error {
	response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/debug/pprof/profile?seconds=3", port))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	profile, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	return os.WriteFile(path, profile, 0o600)
}
