package replicator

import (
	"github.com/prometheus/client_golang/prometheus"
)

const metricPrefix = "choria_stream_replicator_"

var flowLabels = []string{"replicator", "stream", "worker"}

// flowMetric is a series that is read off a flow's report at each scrape.
type flowMetric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*report) float64
}

// collector exports everything of one replicator. It describes nothing in
// advance, so flows can come and go, and two replicators can share a registry.
type collector struct {
	r *Replicator
	// shared holds the metrics of election, heartbeats and sampling.
	shared *prometheus.Registry

	simple                                    []flowMetric
	handling, delay, connected, loginFailures *prometheus.Desc
}

func newCollector(r *Replicator) *collector {
	desc := func(name, help string, more ...string) *prometheus.Desc {
		return prometheus.NewDesc(metricPrefix+"replicator_"+name, help, append(more, flowLabels...), nil)
	}
	counter := func(name, help string, value func(*totals) uint64) flowMetric {
		return flowMetric{desc(name, help), prometheus.CounterValue, func(r *report) float64 { return float64(value(&r.totals)) }}
	}
	gauge := func(name, help string, value func(*report) float64) flowMetric {
		return flowMetric{desc(name, help), prometheus.GaugeValue, value}
	}
	return &collector{
		r: r, shared: prometheus.NewRegistry(),
		handling:      desc("processing_time_seconds", "Time from reading a message to its confirmation."),
		delay:         desc("delay_seconds", "Time from the source storing a message to the target confirming its copy."),
		connected:     desc("connected", "1 while this end of the flow is in reach.", "end"),
		loginFailures: desc("auth_failures", "Logins that this end of the flow has refused.", "end"),
		simple: []flowMetric{
			counter("total_messages", "Messages read.", func(t *totals) uint64 { return t.read }),
			counter("total_bytes", "Bytes of the bodies read.", func(t *totals) uint64 { return t.readBytes }),
			counter("copied_messages", "Messages that the target has confirmed.", func(t *totals) uint64 { return t.copied }),
			counter("copied_bytes", "Bytes of the bodies that the target has confirmed.", func(t *totals) uint64 { return t.copiedBytes }),
			counter("skipped_messages", "Messages left out by sampling, by a mapping function or as a loop.", func(t *totals) uint64 { return t.skipped }),
			counter("skipped_bytes", "Bytes of the bodies left out.", func(t *totals) uint64 { return t.skippedBytes }),
			counter("too_old_messages", "Messages left out as older than max_age.", func(t *totals) uint64 { return t.tooOld }),
			counter("missed_messages", "Messages that the source's retention removed before they were copied.", func(t *totals) uint64 { return t.missed }),
			counter("dead_letters", "Messages set aside as dead letters.", func(t *totals) uint64 { return t.setAside }),
			counter("handler_error_count", "Faults that held the flow or a message up.", func(t *totals) uint64 { return t.faults }),
			counter("ack_failed_count", "Failures to acknowledge messages or save the position on the source.", func(t *totals) uint64 { return t.ackFailures }),
			counter("meta_parse_failed_count", "Deliveries whose JetStream metadata could not be read.", func(t *totals) uint64 { return t.unparsable }),
			counter("consumer_recreated", "Times that a consumer on the source was lost or had to be made again.", func(t *totals) uint64 { return t.consumersRecreated }),
			gauge("stream_sequence", "Source sequence of the last confirmed message.", func(r *report) float64 { return float64(r.Sequence) }),
			gauge("lag_messages", "Selected source messages that are not yet confirmed.", func(r *report) float64 { return float64(r.LagMessages) }),
			gauge("lag_seconds", "Age of the oldest selected message that is not yet confirmed.", func(r *report) float64 { return r.LagSeconds }),
			gauge("lag_bytes", "Bytes that the source retains for this flow, such as PostgreSQL's WAL.", func(r *report) float64 { return float64(r.lagBytes) }),
			gauge("active", "1 while this node runs the flow.", func(r *report) float64 { return oneIf(r.leading) }),
		},
	}
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (c *collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.r.mu.Lock()
	flows, ended, beats := c.r.currentFlows(), c.r.ended, c.r.heartbeats
	if beats != nil && beats.retired {
		beats = nil
	}
	c.r.mu.Unlock()
	if ended { // a successor of the same name may be on this registry
		return
	}
	c.shared.Collect(out)
	if beats != nil {
		beats.work.registry.Collect(out)
	}
	for _, f := range flows {
		r, labels := f.health.report(), []string{f.site, f.config.Stream, f.config.Name}
		for _, m := range c.simple {
			out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(&r), labels...)
		}
		for _, e := range []end{sourceEnd, targetEnd} {
			labels := append([]string{e.String()}, labels...)
			out <- prometheus.MustNewConstMetric(c.connected, prometheus.GaugeValue, oneIf(r.connected[e]), labels...)
			out <- prometheus.MustNewConstMetric(c.loginFailures, prometheus.CounterValue, float64(r.totals.loginFailures[e]), labels...)
		}
		out <- prometheus.MustNewConstSummary(c.handling, r.totals.handled, r.totals.handling, nil, labels...)

		buckets, count := make(map[float64]uint64, len(delayBounds)), uint64(0)
		for i, n := range r.totals.delays {
			if count += n; i < len(delayBounds) {
				buckets[delayBounds[i]] = count
			}
		}
		out <- prometheus.MustNewConstHistogram(c.delay, count, r.totals.delay, buckets, labels...)
		f.registry.Collect(out)
	}
}
