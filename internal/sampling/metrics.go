package sampling

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/streamreplicator/sr/idtrack"
)

// Metrics are the sampling metrics of all of a replicator's flows.
type Metrics struct {
	senders, heard, waiting             *prometheus.GaugeVec
	untracked, merged                   *prometheus.CounterVec
	forced, anonymous, advised, refused *prometheus.CounterVec

	mu sync.Mutex
	// flows has each stream's flows, which share the series that have no worker label.
	flows map[siteStream]map[string]struct{}
}

type siteStream struct{ site, stream string }

// NewMetrics registers the metrics on reg, which may be nil.
func NewMetrics(reg prometheus.Registerer) *Metrics {
	gauge := func(name, help, label string) *prometheus.GaugeVec {
		return promauto.With(reg).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"replicator", "stream", label})
	}
	counter := func(name, help, label string) *prometheus.CounterVec {
		return promauto.With(reg).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"replicator", "stream", label})
	}
	return &Metrics{
		senders:   gauge("tracker_total_items", "Senders in the table", "worker"),
		heard:     gauge("tracker_seen_by_gossip", "Entries received from other nodes", "worker"),
		untracked: counter("tracker_untracked_messages", "Messages copied unsampled because the table is full", "worker"),
		forced:    counter("limiter_messages_copy_forced_count", "Messages copied because of the force field", "limiter"),
		anonymous: counter("limiter_messages_without_limit_field_count", "Messages copied because they name no sender", "limiter"),
		advised:   counter("advisor_total_messages", "Advisories published", "advisory"),
		refused:   counter("advisor_publish_errors", "Failed attempts to publish an advisory", "advisory"),
		waiting:   gauge("advisor_pending_messages", "Advisories that await delivery", "worker"),
		merged:    counter("advisor_merged_messages", "Waiting advisories that gave way to a later one", "worker"),
		flows:     map[siteStream]map[string]struct{}{},
	}
}

// series are one flow's metrics.
type series struct {
	senders, heard, waiting              prometheus.Gauge
	untracked, merged, forced, anonymous prometheus.Counter
	advised, refused                     [idtrack.Kinds]prometheus.Counter
}

// Add makes a flow's series present, at 0 if they are new. [New] does so for a flow that samples.
func (m *Metrics) Add(site, stream, flow string) { m.bind(site, stream, flow) }

func (m *Metrics) bind(site, stream, flow string) series {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := siteStream{site, stream}
	if m.flows[key] == nil {
		m.flows[key] = map[string]struct{}{}
	}
	m.flows[key][flow] = struct{}{}

	s := series{
		senders:   m.senders.WithLabelValues(site, stream, flow),
		heard:     m.heard.WithLabelValues(site, stream, flow),
		waiting:   m.waiting.WithLabelValues(site, stream, flow),
		untracked: m.untracked.WithLabelValues(site, stream, flow),
		merged:    m.merged.WithLabelValues(site, stream, flow),
		forced:    m.forced.WithLabelValues(site, stream, "memory"),
		anonymous: m.anonymous.WithLabelValues(site, stream, "memory"),
	}
	for kind := range idtrack.Kinds {
		s.advised[kind] = m.advised.WithLabelValues(site, stream, kind.String())
		s.refused[kind] = m.refused.WithLabelValues(site, stream, kind.String())
	}
	return s
}

// Drop removes a flow's series, and those of its stream if no other flow shares them.
func (m *Metrics) Drop(site, stream, flow string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key, labels := siteStream{site, stream}, prometheus.Labels{"replicator": site, "stream": stream}
	if delete(m.flows[key], flow); len(m.flows[key]) == 0 {
		delete(m.flows, key)
	} else {
		labels["worker"] = flow
	}
	for _, vec := range []*prometheus.MetricVec{
		m.senders.MetricVec, m.heard.MetricVec, m.waiting.MetricVec, m.untracked.MetricVec, m.merged.MetricVec,
		m.forced.MetricVec, m.anonymous.MetricVec, m.advised.MetricVec, m.refused.MetricVec,
	} {
		vec.DeletePartialMatch(labels)
	}
}
