package replicator

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/internal/flow/sampling"
)

const metricPrefix = "choria_stream_replicator_"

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
	// shared holds the metrics of the elections.
	shared *prometheus.Registry

	simple                                             []flowMetric
	handling, delay, connected, loginFailures, unready *prometheus.Desc
	differs                                            *prometheus.Desc
	forced, anonymous, advised, adviceFailed           *prometheus.Desc
}

func newCollector(r *Replicator) *collector {
	byStream := func(name, help string, more ...string) *prometheus.Desc {
		return prometheus.NewDesc(metricPrefix+name, help, append(more, "replicator", "stream"), nil)
	}
	desc := func(name, help string, more ...string) *prometheus.Desc {
		return byStream(name, help, append(more, "worker")...)
	}
	counter := func(name, help string, value func(*report) uint64) flowMetric {
		return flowMetric{desc(name, help), prometheus.CounterValue, func(r *report) float64 { return float64(value(r)) }}
	}
	gauge := func(name, help string, value func(*report) float64) flowMetric {
		return flowMetric{desc(name, help), prometheus.GaugeValue, value}
	}
	return &collector{
		r: r, shared: prometheus.NewRegistry(),
		handling:      desc("replicator_processing_time_seconds", "Time from reading a message to its confirmation."),
		delay:         desc("replicator_delay_seconds", "Time from the source storing a message to the target confirming its copy."),
		connected:     desc("replicator_connected", "1 while this end of the flow is in reach.", "end"),
		loginFailures: desc("replicator_auth_failures", "Logins that this end of the flow has refused.", "end"),
		unready:       desc("replicator_unready", "1 while the flow is stalled, has failed or cannot reach an end or its election."),
		differs:       desc("replicator_differing_settings", "Settings in which the target stream has not followed its source.", "target"),
		forced:        byStream("limiter_messages_copy_forced_count", "Messages copied because of the force field.", "limiter"),
		anonymous:     byStream("limiter_messages_without_limit_field_count", "Messages copied because they name no sender.", "limiter"),
		advised:       byStream("advisor_total_messages", "Advisories published.", "advisory"),
		adviceFailed:  byStream("advisor_publish_errors", "Failed attempts to publish an advisory.", "advisory"),
		simple: []flowMetric{
			counter("replicator_total_messages", "Messages read.", func(r *report) uint64 { return r.totals.read }),
			counter("replicator_total_bytes", "Bytes of the bodies read.", func(r *report) uint64 { return r.totals.readBytes }),
			counter("replicator_copied_messages", "Messages that the target has confirmed.", func(r *report) uint64 { return r.totals.copied }),
			counter("replicator_copied_bytes", "Bytes of the bodies that the target has confirmed.", func(r *report) uint64 { return r.totals.copiedBytes }),
			counter("replicator_skipped_messages", "Messages left out by sampling, by a mapping function or as a loop.", func(r *report) uint64 { return r.totals.skipped }),
			counter("replicator_skipped_bytes", "Bytes of the bodies left out.", func(r *report) uint64 { return r.totals.skippedBytes }),
			counter("replicator_too_old_messages", "Messages left out as older than max_age.", func(r *report) uint64 { return r.totals.tooOld }),
			counter("replicator_missed_messages", "Messages that the source's retention removed before they were copied.", func(r *report) uint64 { return r.totals.missed }),
			counter("replicator_dead_letters", "Messages set aside as dead letters.", func(r *report) uint64 { return r.totals.setAside }),
			counter("replicator_handler_error_count", "Faults that held the flow or a message up.", func(r *report) uint64 { return r.totals.faults }),
			counter("replicator_ack_failed_count", "Failures to acknowledge messages or save the position on the source.", func(r *report) uint64 { return r.totals.ackFailures }),
			counter("replicator_meta_parse_failed_count", "Deliveries whose JetStream metadata could not be read.", func(r *report) uint64 { return r.totals.unparsable }),
			counter("replicator_consumer_recreated", "Times that a consumer on the source was lost or had to be made again.", func(r *report) uint64 { return r.totals.consumersRecreated }),
			gauge("replicator_stream_sequence", "Source sequence of the last confirmed message.", func(r *report) float64 { return float64(r.Sequence) }),
			gauge("replicator_lag_messages", "Selected source messages that are not yet confirmed.", func(r *report) float64 { return float64(r.LagMessages) }),
			gauge("replicator_lag_seconds", "Age of the oldest selected message that is not yet confirmed.", func(r *report) float64 { return r.LagSeconds }),
			gauge("replicator_lag_bytes", "Bytes that the source retains for this flow, such as PostgreSQL's WAL.", func(r *report) float64 { return float64(r.LagBytes) }),
			gauge("replicator_consumers_age_seconds", "Age of the positions of a replica's consumers.", func(r *report) float64 { return r.ConsumersAgeSeconds }),
			gauge("replicator_active", "1 while this node runs the flow.", func(r *report) float64 { return oneIf(r.leading) }),
			gauge("tracker_total_items", "Senders in the table.", func(r *report) float64 { return float64(r.sampled.Senders) }),
			gauge("tracker_seen_by_gossip", "Entries received from other nodes.", func(r *report) float64 { return float64(r.sampled.Heard) }),
			counter("tracker_untracked_messages", "Messages copied unsampled because the table cannot take their sender.", func(r *report) uint64 { return r.sampled.Untracked }),
			gauge("advisor_pending_messages", "Advisories that await delivery.", func(r *report) float64 { return float64(r.sampled.Undelivered) }),
			counter("advisor_merged_messages", "Waiting advisories that gave way to a later one.", func(r *report) uint64 { return r.sampled.Merged }),
			counter("advisor_dropped_messages", "Advisories that could never be delivered.", func(r *report) uint64 { return r.sampled.Dropped }),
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
	flows, discoveries, ended, beats := c.r.currentFlows(), c.r.discoveries, c.r.ended, c.r.heartbeats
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
	streams := map[string]*sampling.StreamCounts{}
	for _, f := range flows {
		c.collectFlow(out, f)
		streams[f.config.Stream] = f.streamCounts
	}
	for stream, counts := range streams {
		c.collectStream(out, stream, counts)
	}
	for _, d := range discoveries {
		if trouble, ok := d.trouble(); ok {
			out <- prometheus.MustNewConstMetric(c.unready, prometheus.GaugeValue, 1, trouble.Name, c.r.site, trouble.Stream)
		}
	}
}

func (c *collector) collectFlow(out chan<- prometheus.Metric, f *flow) {
	r, labels := f.report(), []string{f.config.Name, f.site, f.config.Stream}
	for _, m := range c.simple {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(&r), labels...)
	}
	out <- prometheus.MustNewConstMetric(c.unready, prometheus.GaugeValue, oneIf(r.Unready != ""), labels...)
	for target, count := range map[string]int{"wider": r.wider, "narrower": len(r.Differences) - r.wider} {
		out <- prometheus.MustNewConstMetric(c.differs, prometheus.GaugeValue, float64(count), append([]string{target}, labels...)...)
	}
	for _, e := range []end{sourceEnd, targetEnd} {
		labels := append([]string{e.String()}, labels...)
		out <- prometheus.MustNewConstMetric(c.connected, prometheus.GaugeValue, oneIf(r.connected[e]), labels...)
		out <- prometheus.MustNewConstMetric(c.loginFailures, prometheus.CounterValue, float64(r.totals.loginFailures[e]), labels...)
	}
	out <- prometheus.MustNewConstSummary(c.handling, r.totals.handled, r.totals.handling, nil, labels...)

	buckets, count := make(map[float64]uint64, len(delayBounds)), uint64(0)
	for i, n := range r.totals.delays {
		count += n
		if i < len(delayBounds) {
			buckets[delayBounds[i]] = count
		}
	}
	out <- prometheus.MustNewConstHistogram(c.delay, count, r.totals.delay, buckets, labels...)
	f.registry.Collect(out)
}

func (c *collector) collectStream(out chan<- prometheus.Metric, stream string, counts *sampling.StreamCounts) {
	counter := func(desc *prometheus.Desc, count uint64, label string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count), label, c.r.site, stream)
	}
	counter(c.forced, counts.Forced.Load(), "memory")
	counter(c.anonymous, counts.Anonymous.Load(), "memory")
	for kind := range idtrack.Kinds {
		counter(c.advised, counts.Advised[kind].Load(), kind.String())
		counter(c.adviceFailed, counts.Failed[kind].Load(), kind.String())
	}
}
