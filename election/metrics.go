package election

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	campaigns        *prometheus.CounterVec
	leader, interval *prometheus.GaugeVec
}

// keyMetrics are the series of one key.
type keyMetrics struct {
	asCandidate, asLeader prometheus.Counter
	leader, interval      prometheus.Gauge
	remove                func()
}

func newMetrics(reg prometheus.Registerer) (*metrics, error) {
	labels := []string{"election", "identity", "replicator"}
	m := &metrics{
		campaigns: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "election_campaigns", Help: "Rounds of an election, as its leader or as a candidate.",
		}, []string{"election", "identity", "replicator", "state"}),
		leader: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "election_leader", Help: "1 while this node holds the key.",
		}, labels),
		interval: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "election_interval_seconds", Help: "Time between the rounds of an election.",
		}, labels),
	}
	if reg == nil {
		return m, nil
	}
	return m, errors.Join(share(reg, &m.campaigns), share(reg, &m.leader), share(reg, &m.interval))
}

// share registers *collector, or replaces it with the one that another Elector registered.
func share[C prometheus.Collector](reg prometheus.Registerer, collector *C) error {
	err := reg.Register(*collector)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := taken.ExistingCollector.(C); ok {
			*collector = existing
			return nil
		}
	}
	return err
}

func (m *metrics) bind(key, host, site string) keyMetrics {
	return keyMetrics{
		asCandidate: m.campaigns.WithLabelValues(key, host, site, "candidate"),
		asLeader:    m.campaigns.WithLabelValues(key, host, site, "leader"),
		leader:      m.leader.WithLabelValues(key, host, site),
		interval:    m.interval.WithLabelValues(key, host, site),
		remove: func() {
			m.campaigns.DeleteLabelValues(key, host, site, "candidate")
			m.campaigns.DeleteLabelValues(key, host, site, "leader")
			m.leader.DeleteLabelValues(key, host, site)
			m.interval.DeleteLabelValues(key, host, site)
		},
	}
}
