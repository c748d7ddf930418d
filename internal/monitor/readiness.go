package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/replicator"
)

// ReadinessCollector exports what /readyz goes by, flow by flow, for alerts to use.
func ReadinessCollector(status func() replicator.Status) prometheus.Collector {
	desc := prometheus.NewDesc("choria_stream_replicator_replicator_ready",
		"0 while the flow is stalled, has failed or cannot reach an end or its election.",
		[]string{"replicator", "stream", "worker"}, nil)
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		now := status()
		for _, f := range now.Flows {
			ready := 0.0
			if f.Unready == "" {
				ready = 1
			}
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, ready, now.Site, f.Stream, f.Name)
		}
	})
}
