package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// BenchmarkSampling has a million senders report twice in 1 KiB of JSON. It compares
// how fast a sampling flow reads that with how fast a plain one copies it, and then
// searches the state file. Heap and stalls are measured in internal/flow/sampling.
func BenchmarkSampling(b *testing.B) {
	once(b, "million", func(b *testing.B) map[string]float64 {
		senders, state := scaled(1_000_000), b.TempDir()
		source := site(b, 1)
		source.Stream(orders(1))
		fillReports(b, source, senders, 2*senders)

		plain, _ := timeFlow(b, source, 2*senders, 2*senders, "", "name: plain")
		sampling, peak := timeFlow(b, source, 2*senders, senders, "state_store: "+state+"\n", "name: sampling", "inspect_field: sender", "inspect_duration: 1h")

		program, began := srProgram(b), time.Now()
		search := srtest.Start(b, nil, program, "admin", "state", state, "--value", `^node0*42\.`, "--values")
		if search.Wait() != 0 || search.Stdout() != "node0000042.dc1.example.net\n" {
			b.Fatal(search.Output())
		}
		return map[string]float64{
			"x-plain": sampling / plain, "plain-msgs/s": plain, "sampling-msgs/s": sampling, "peak-MiB": peak, "search-s": time.Since(began).Seconds(),
		}
	})
}

func fillReports(b *testing.B, source *natstest.Site, senders, count int) {
	facts := strings.Repeat(`"fact":"0123456789abcdefghijklmn",`, 28)
	for n := range count {
		// The sender comes last, so that all of the report has to be read to find it.
		report := fmt.Appendf(nil, `{"facts":{%s"uptime":%9d},"sender":"node%07d.dc1.example.net"}`, facts, n, n%senders)
		if n%5000 == 4999 || n == count-1 {
			source.Publish("orders.report", nil, report)
		} else {
			natstest.Must(b, source.Conn.Publish("orders.report", report))
		}
	}
	source.WaitFor("ORDERS", count)
}

// timeFlow returns the rate at which a flow gets through the source's messages, and its peak memory.
func timeFlow(b *testing.B, source *natstest.Site, count, copies int, topLevel string, settings ...string) (rate, peak float64) {
	target := site(b, 1)
	defer target.Stop()
	defer target.DeleteStream("ORDERS") // or the kernel would write it out during the next turn
	port, monitor := srtest.Monitor(b)
	sr := replicate(b, srtest.Config("BENCH", srtest.Flow("ORDERS", source.URL(), target.URL(), settings...))+monitor+topLevel)
	defer sr.Stop()

	target.WaitFor("ORDERS", 1)
	began := time.Now()
	for done := 0.0; done < float64(count); time.Sleep(50 * time.Millisecond) {
		metrics := srtest.Scrape(b, port)
		if done = metrics["replicator_copied_messages"] + metrics["replicator_skipped_messages"]; time.Since(began) > 10*natstest.Patience {
			b.Fatalf("stuck at %.0f of %d messages", done, count)
		}
	}
	rate = float64(count) / time.Since(began).Seconds()
	if got := target.Count("ORDERS"); got != copies {
		b.Fatalf("%d messages were copied, want %d", got, copies)
	}
	return rate, sr.PeakMiB()
}
