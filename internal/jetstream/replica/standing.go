package replica

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/streamreplicator/sr/internal/jetstream/plan"
)

// lacking is the topic of the fault that a replica lacks messages. A chore's topic is its name.
const lacking = "messages"

// standing gathers a [Standing] from a writer's goroutines, and logs what is new in it.
type standing struct {
	observer Observer
	log      *slog.Logger

	mu               sync.Mutex
	consumersAt      time.Time
	faults           map[string]string
	settings         []plan.Difference
	consumerWarnings []string
}

func newStanding(observer Observer, log *slog.Logger) *standing {
	return &standing{observer: observer, log: log, faults: map[string]string{}}
}

// setFault notes that a topic has a fault or, unless holds, that it has none.
func (s *standing) setFault(topic string, holds bool, fault error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, had := s.faults[topic]
	delete(s.faults, topic)
	if holds {
		s.faults[topic] = fault.Error()
	}
	if holds && !had {
		s.log.Warn("the replica is not as its source is", "error", fault)
	}
	s.report()
}

func (s *standing) setSettings(differences []plan.Difference) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range differences {
		if !slices.Contains(s.settings, d) {
			s.log.Warn("the replica differs from its source", "difference", d.Detail)
		}
	}
	s.settings = differences
	s.report()
}

func (s *standing) setConsumerWarnings(warnings []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, warning := range warnings {
		if _, isKnown := slices.BinarySearch(s.consumerWarnings, warning); !isKnown {
			s.log.Warn("the replica differs from its source", "difference", warning)
		}
	}
	s.consumerWarnings = warnings
	s.report()
}

func (s *standing) setConsumersAt(t time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.consumersAt = t
	s.report()
}

func (s *standing) report() {
	now := Standing{ConsumersAt: s.consumersAt, Differences: slices.Clone(s.settings)}
	if count := len(s.consumerWarnings); count > 0 {
		detail := s.consumerWarnings[0]
		if count > 1 {
			detail += fmt.Sprintf(" (and %d more, which the log has)", count-1)
		}
		now.Differences = append(now.Differences, plan.Difference{Setting: "consumers", Detail: detail})
	}
	if len(s.faults) > 0 {
		now.Fault = slices.Min(slices.Collect(maps.Values(s.faults)))
	}
	s.observer.Report(now)
}
