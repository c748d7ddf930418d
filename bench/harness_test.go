// Package bench measures sr, as a process, between servers that are processes too.
// Speeds are ratios to the server's own mirror, taken in the same run.
//
// Each case runs once whatever -benchtime says. Choose one by name, as in
//
//	make bench BENCH=Drain/256B/100ms/beside_source
package bench

import (
	"flag"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

var (
	scaleFlag   = flag.Float64("scale", 1, "multiplies the number of messages in each case")
	srFlag      = flag.String("sr", "", "the sr program to measure; built if empty")
	serverFlag  = flag.String("server", "", "the nats-server program; built if empty")
	profileFlag = flag.String("srprofile", "", "writes a CPU profile of each drain's first seconds to this file")
)

var programs srtest.Builder

func TestMain(m *testing.M) {
	defer programs.Remove()
	m.Run()
}

func scaled(count int) int { return max(1, int(float64(count)**scaleFlag)) }

func srProgram(b *testing.B) string {
	if *srFlag != "" {
		return *srFlag
	}
	return programs.SR(b)
}

// replicate runs sr replicate on the text of a configuration.
func replicate(b *testing.B, config string) *srtest.Process {
	return srtest.Start(b, nil, srProgram(b), "replicate", "--config", srtest.File(b, "sr.yaml", config))
}

// site starts servers as processes.
func site(b *testing.B, servers int, options ...natstest.Option) *natstest.Site {
	program := *serverFlag
	if program == "" {
		program = programs.NATSServer(b)
	}
	return natstest.Cluster(b, servers, append(options, natstest.Binary(program))...)
}

// placement is the end that sr sits beside. It reaches the other through the link.
type placement string

const (
	besideSource placement = "beside_source"
	besideTarget placement = "beside_target"
)

func placements() []placement { return []placement{besideSource, besideTarget} }

// copyOrders starts sr with default settings on the stream ORDERS, and returns it with its link.
func copyOrders(b *testing.B, source, target *natstest.Site, where placement, roundTrip time.Duration, topLevel string) (*srtest.Process, *natstest.Link) {
	var link *natstest.Link
	var flow string
	if where == besideSource {
		link = target.Link(roundTrip)
		flow = srtest.Flow("ORDERS", source.URL(), link.URL())
	} else {
		link = source.Link(roundTrip)
		flow = srtest.Flow("ORDERS", link.URL(), target.URL(), "target_initiated: true")
	}
	return replicate(b, srtest.Config("BENCH", flow)+topLevel), link
}

func orders(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, Replicas: replicas}
}

// report replaces the time for one run, which means nothing here, by figures with their units.
func report(b *testing.B, figures map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range figures {
		b.ReportMetric(value, unit)
	}
}

// once runs a case a single time: a second would take as long again, and tell the same.
func once(b *testing.B, name string, measure func(*testing.B) map[string]float64) {
	var figures map[string]float64
	b.Run(name, func(b *testing.B) {
		if figures == nil {
			figures = measure(b)
		}
		report(b, figures)
	})
}
