package heartbeat

import "github.com/prometheus/client_golang/prometheus"

type metrics struct {
	published, failed *prometheus.CounterVec
	took              *prometheus.SummaryVec
	subjects, paused  prometheus.Gauge
}

// subjectMetrics are the series of one subject.
type subjectMetrics struct {
	published, failed prometheus.Counter
	took              prometheus.Observer
}

func newMetrics(site, host string) *metrics {
	ofSite, bySubject := prometheus.Labels{"replicator": site}, []string{"subject"}
	return &metrics{
		published: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "heartbeat_published_count", Help: "Heartbeats that a stream has stored.", ConstLabels: ofSite,
		}, bySubject),
		failed: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "heartbeat_published_error_count", Help: "Heartbeats that were not acknowledged.", ConstLabels: ofSite,
		}, bySubject),
		took: prometheus.NewSummaryVec(prometheus.SummaryOpts{
			Name: "heartbeat_publish_time", Help: "Seconds that it took to store a heartbeat.", ConstLabels: ofSite,
		}, bySubject),
		subjects: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "heartbeat_subjects_count", Help: "Subjects that heartbeats are configured for.", ConstLabels: ofSite,
		}),
		paused: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "heartbeat_paused", Help: "1 while this node does not publish heartbeats.",
			ConstLabels: prometheus.Labels{"replicator": site, "hostname": host},
		}),
	}
}

func (m *metrics) bind(subject string) subjectMetrics {
	return subjectMetrics{m.published.WithLabelValues(subject), m.failed.WithLabelValues(subject), m.took.WithLabelValues(subject)}
}

func (m *metrics) register(reg prometheus.Registerer) error {
	if reg == nil {
		return nil
	}
	for _, collector := range []prometheus.Collector{m.published, m.failed, m.took, m.subjects, m.paused} {
		if err := reg.Register(collector); err != nil {
			return err
		}
	}
	return nil
}
