package bench

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// crowd is one node with many flows, each of which has copied a first message.
type crowd struct {
	b              *testing.B
	source, target *natstest.Site
	sr             *srtest.Process
	config         string // without the monitor
	port, flows    int
	startSeconds   float64
	arrived        chan string
	probes         int
}

// startCrowd also runs the flow of ORDERS, which prepare may give a backlog or a target that refuses it.
func startCrowd(b *testing.B, setting string, prepare func(*crowd)) *crowd {
	c := &crowd{b: b, source: site(b, 1), target: site(b, 1), flows: scaled(1000)}
	c.arrived = make(chan string, 2*c.flows)
	c.source.Stream(orders(1))
	var flows strings.Builder
	flows.WriteString(srtest.Flow("ORDERS", c.source.URL(), c.target.URL(), setting))
	for i := range c.flows {
		name := fmt.Sprint("IDLE", i)
		c.source.Stream(jetstream.StreamConfig{Name: name, Subjects: []string{fmt.Sprint("idle.", i)}})
		c.source.Publish(fmt.Sprint("idle.", i), nil, natstest.Payload(1, 256))
		flows.WriteString(srtest.Flow(name, c.source.URL(), c.target.URL(), setting))
	}
	prepare(c)
	_, err := c.target.Conn.Subscribe("idle.*", func(m *nats.Msg) {
		if natstest.Number(m.Data) > 0 { // a batch's pings have the subject too
			c.arrived <- m.Subject
		}
	})
	natstest.Must(b, err)
	natstest.Must(b, c.target.Conn.Flush())

	var monitor string
	c.port, monitor = srtest.Monitor(b)
	began := time.Now()
	c.config = srtest.Config("BENCH", flows.String()) + "loglevel: warn\nprofiling: true\n"
	c.sr = replicate(b, c.config+monitor)
	c.awaitAll()
	c.startSeconds = time.Since(began).Seconds()
	return c
}

// awaitAll waits for a copy from each of the flows.
func (c *crowd) awaitAll() {
	for copied := map[string]bool{}; len(copied) < c.flows; {
		copied[c.next()] = true
	}
}

func (c *crowd) next() string {
	select {
	case subject := <-c.arrived:
		return subject
	case <-time.After(natstest.Patience):
		c.b.Fatalf("a message was not copied:\n%s", c.sr.Output())
		return ""
	}
}

// probe sends a message through one idle flow after another, ten a second, and
// returns the median and the longest time that they took, in milliseconds.
func (c *crowd) probe(more func() bool) (median, worst float64) {
	var took []float64
	for tick := time.Tick(100 * time.Millisecond); len(took) == 0 || more(); <-tick {
		c.probes++
		subject, sent := fmt.Sprint("idle.", c.probes%c.flows), time.Now()
		natstest.Must(c.b, c.source.Conn.Publish(subject, natstest.Payload(2, 256)))
		for c.next() != subject {
			continue
		}
		took = append(took, time.Since(sent).Seconds()*1000)
	}
	slices.Sort(took)
	return took[len(took)/2], took[len(took)-1]
}

func lasting(d time.Duration) func() bool {
	end := time.Now().Add(d)
	return func() bool { return time.Now().Before(end) }
}

// BenchmarkManyFlows runs 1,000 flows that copy ten messages a second between
// them. The CPU figure includes one scrape of /metrics in its 15 s.
func BenchmarkManyFlows(b *testing.B) {
	const settle, span = 10 * time.Second, 15 * time.Second
	for _, c := range []struct{ name, setting string }{{"alone", ""}, {"elected", "leader_election_name: BENCH"}} {
		once(b, "idle/"+c.name, func(b *testing.B) map[string]float64 {
			c := startCrowd(b, c.setting, func(*crowd) {})
			time.Sleep(settle)
			const cpu = "process_cpu_seconds_total"
			began, before := time.Now(), srtest.Scrape(b, c.port)
			scrape := time.Since(began)
			median, _ := c.probe(lasting(span))
			elapsed, after := time.Since(began), srtest.Scrape(b, c.port)
			return map[string]float64{
				"start-s": c.startSeconds, "scrape-ms": scrape.Seconds() * 1000, "delay-ms-median": median,
				"core-%": 100 * (after[cpu] - before[cpu]) / elapsed.Seconds(), "peak-MiB": c.sr.PeakMiB(),
				"open-files": after["process_open_fds"],
			}
		})
	}

	once(b, "beside_a_stuck_then_busy_flow", func(b *testing.B) map[string]float64 {
		backlog := scaled(1_500_000)
		c := startCrowd(b, "", func(c *crowd) {
			c.source.Fill("orders.new", 1, backlog, 256)
			c.target.Stream(takingOne())
		})
		stuckMedian, stuckWorst := c.probe(lasting(5 * time.Second))
		roomy := c.target.Info("ORDERS").Config
		roomy.MaxMsgs = -1
		_, err := c.target.JS.UpdateStream(b.Context(), roomy)
		natstest.Must(b, err)
		c.target.WaitFor("ORDERS", 2)
		began := time.Now()
		median, worst := c.probe(func() bool { return c.target.Count("ORDERS") < backlog })
		return map[string]float64{
			"stuck-delay-ms-median": stuckMedian, "stuck-delay-ms-worst": stuckWorst,
			"busy-delay-ms-median": median, "busy-delay-ms-worst": worst,
			"busy-msgs/s": float64(backlog) / time.Since(began).Seconds(), "peak-MiB": c.sr.PeakMiB(),
		}
	})
}

// takingOne is an ORDERS that refuses every message after the first.
func takingOne() jetstream.StreamConfig {
	cfg := orders(1)
	cfg.MaxMsgs, cfg.Discard = 1, jetstream.DiscardNew
	return cfg
}

// BenchmarkManyFlowsTakeover times a signal to one of two nodes to every flow's next copy.
func BenchmarkManyFlowsTakeover(b *testing.B) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		once(b, signal.String(), func(b *testing.B) map[string]float64 {
			c := startCrowd(b, "leader_election_name: BENCH", func(*crowd) {})
			port, monitor := srtest.Monitor(b)
			began := time.Now()
			replicate(b, c.config+monitor)
			natstest.Eventually(b, natstest.Patience, "an even spread", func() bool {
				time.Sleep(500 * time.Millisecond) // a scrape is not cheap
				return srtest.Scrape(b, port)["replicator_connected"] >= float64(c.flows/2*2)
			})
			spread := time.Since(began)

			began = time.Now()
			c.sr.Signal(signal)
			c.sr.Wait()
			for i := range c.flows {
				natstest.Must(b, c.source.Conn.Publish(fmt.Sprint("idle.", i), natstest.Payload(2, 256)))
			}
			c.awaitAll()
			return map[string]float64{"spread-s": spread.Seconds(), "takeover-s": time.Since(began).Seconds()}
		})
	}
}
