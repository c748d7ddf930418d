package replica

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

// The topics of a standing.
const (
	lacking        = "messages"
	aboutSettings  = "settings"
	aboutConsumers = "consumers"
)

// standing gathers a [Standing] from a writer's goroutines, and logs what is new in it.
type standing struct {
	observer Observer
	log      *slog.Logger

	mu          sync.Mutex
	consumersAt time.Time
	faults      map[string]string
	differences map[string][]string
}

func newStanding(observer Observer, log *slog.Logger) *standing {
	return &standing{observer: observer, log: log, faults: map[string]string{}, differences: map[string][]string{}}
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

func (s *standing) setDifferences(topic string, differences []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, difference := range differences {
		if !slices.Contains(s.differences[topic], difference) {
			s.log.Warn("the replica differs from its source", "difference", difference)
		}
	}
	s.differences[topic] = differences
	s.report()
}

func (s *standing) setConsumersAt(t time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.consumersAt = t
	s.report()
}

func (s *standing) report() {
	now := Standing{ConsumersAt: s.consumersAt}
	for _, topic := range slices.Sorted(maps.Keys(s.differences)) {
		now.Differences = append(now.Differences, s.differences[topic]...)
	}
	if len(s.faults) > 0 {
		now.Fault = slices.Min(slices.Collect(maps.Values(s.faults)))
	}
	s.observer.Report(now)
}
