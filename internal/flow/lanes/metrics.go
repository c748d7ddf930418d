package lanes

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics describe a target's requests. They outlive its writers.
type Metrics struct {
	responseTime    prometheus.Histogram
	inFlight        prometheus.Gauge
	waitingKeys     prometheus.Gauge
	limit           prometheus.Gauge
	backPressure    prometheus.Gauge
	backPressureHit prometheus.Counter
}

// NewMetrics registers the metrics on registerer. cluster is "" but for a flow's named clusters.
func NewMetrics(registerer prometheus.Registerer, cluster string) (*Metrics, error) {
	registerer = prometheus.WrapRegistererWith(prometheus.Labels{"cluster": cluster}, registerer)
	gauge := func(name, help string) prometheus.Gauge {
		return prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	m := &Metrics{
		responseTime: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "target_response_time_seconds",
			Help:    "How long the target took to answer a request.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 16),
		}),
		inFlight:     gauge("target_requests_in_flight", "Requests that the target has yet to answer."),
		waitingKeys:  gauge("target_waiting_keys", "Keys that wait for their retry time."),
		limit:        gauge("target_concurrency_limit", "Requests that may be in flight now."),
		backPressure: gauge("target_backpressure_active", "1 while the flow sends less than it may, to spare a slow or failing target."),
		backPressureHit: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "target_backpressure_total",
			Help: "Times that the flow began to spare a slow or failing target.",
		}),
	}
	var errs []error
	for _, c := range []prometheus.Collector{m.responseTime, m.inFlight, m.waitingKeys, m.limit, m.backPressure, m.backPressureHit} {
		errs = append(errs, registerer.Register(c))
	}
	return m, errors.Join(errs...)
}
