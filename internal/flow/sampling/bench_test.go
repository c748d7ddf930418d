package sampling

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

const million = 1_000_000

// fleet makes 1 KiB reports, from each sender in turn and all over the table.
type fleet struct {
	senders, sent int
	message       connector.Message
}

func (f *fleet) report(s *Sampler, count int) {
	rest := `.dc1.example.net","facts":"` + strings.Repeat("x", 970) + `"}`
	for range count {
		f.sent++
		f.message.Data = append(fmt.Appendf(f.message.Data[:0], `{"sender":"node%07d`, f.sent*7919%f.senders), rest...)
		f.message.Time = time.Now()
		s.Admit(&f.message)
	}
	s.Confirm(count)
}

func (f *fleet) fill(s *Sampler) {
	for range f.senders / 1000 {
		f.report(s, 1000)
	}
}

// stallDuring keeps reporting until done, and returns the longest that 100 reports took.
func (f *fleet) stallDuring(s *Sampler, done func() bool) (longest time.Duration) {
	for !done() {
		start := time.Now()
		f.report(s, 100)
		longest = max(longest, time.Since(start))
		time.Sleep(time.Millisecond)
	}
	return longest
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func connect(b *testing.B, site *natstest.Site) *nats.Conn {
	conn, err := nats.Connect(site.URL())
	natstest.Must(b, err)
	b.Cleanup(conn.Close)
	return conn
}

func BenchmarkMillionSendersAdmit(b *testing.B) {
	before, f := liveHeap(), fleet{senders: million}
	s, _ := lead(b, hourly(""))
	f.fill(s)
	for b.Loop() {
		f.report(s, 1000)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*float64(b.N)/b.Elapsed().Seconds(), "msgs/s")
	b.ReportMetric((liveHeap()-before)/million, "heap-B/sender")
}

func BenchmarkMillionSendersSave(b *testing.B) {
	f, file := fleet{senders: million}, idtrack.FileIn(b.TempDir(), "DATA", "EAST")
	s, _ := lead(b, hourly(""))
	f.fill(s)
	var stall time.Duration
	for b.Loop() {
		saved := make(chan error, 1)
		go func() { saved <- file.Write(s.table.Snapshot()) }()
		stall = max(stall, f.stallDuring(s, func() bool { return len(saved) > 0 }))
		natstest.Must(b, <-saved)
	}
	b.ReportMetric(stall.Seconds()*1000, "stall-ms")
}

// The server and the standby share this process's cores and collector with the leader, so the stall is overstated.
func BenchmarkMillionSendersSend(b *testing.B) {
	site, f, opts := natstest.Server(b), fleet{senders: million}, hourly("")
	opts.Flow.LeaderElectionName, opts.Conn = "DATA", connect(b, site)
	s, _ := lead(b, opts)
	f.fill(s)
	var stall time.Duration
	for b.Loop() {
		opts.Conn = connect(b, site)
		standby, stop := standBy(b, opts)
		stall = max(stall, f.stallDuring(s, func() bool { return standby.Stats().Heard >= million }))
		stop()
	}
	b.ReportMetric(stall.Seconds()*1000, "stall-ms")
}

func BenchmarkReliableAdvisories(b *testing.B) {
	site, f, opts := natstest.Server(b), fleet{senders: 100_000}, hourly("")
	site.Stream(jetstream.StreamConfig{Name: "ADVICE", Subjects: []string{"advice.>"}})
	opts.Flow.Advisory, opts.Conn = &config.Advisory{Subject: "advice.%s.%v", Reliable: true}, connect(b, site)
	for b.Loop() {
		s, stop := lead(b, opts)
		f.fill(s)
		natstest.Eventually(b, natstest.Patience, "delivery", func() bool { return s.table.Stats().Undelivered == 0 })
		stop()
	}
	b.ReportMetric(float64(b.N*f.senders)/b.Elapsed().Seconds(), "advisories/s")
}
