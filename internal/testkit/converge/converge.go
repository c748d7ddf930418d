// Package converge tests that a flow from a database ends with the target equal
// to the source, whatever happened on the way.
//
// A seed deals a history of changes and faults. It fixes their order, but not
// what each fault interrupts. A database takes part by implementing [Source].
package converge

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// Stream is the name of the flow's stream.
const Stream = "DATA"

// Source is a database with contents that are dealt at random.
type Source interface {
	// Address is the server's host and port.
	Address() string
	// Flow returns source_url, with address for the server's own, and the flow's settings for this target.
	Flow(address string, target Kind) (url string, settings []string)
	// Change makes a few random changes.
	Change(random *rand.Rand)
	// Faults are those that only this kind of source can have.
	Faults() []Fault
	// Contents returns a line for each row or document, which names it and has all its values.
	Contents() []string
	// Line gives a body that the target holds the form that Contents uses.
	Line(body string) string
}

// History is one run of the test.
type History struct {
	// SR is the path of the program.
	SR     string
	Source Source
	Target Target
	Random *rand.Rand
	// Faults is how many to deal. With 0 each kind is dealt once.
	Faults int
}

// Scene is a history under way, for a [Fault] to act on.
type Scene struct {
	History
	t          *testing.T
	config     string
	sourceLink *natstest.Link
	process    *srtest.Process
}

// Run deals the history, and fails the test unless the target ends equal to the source.
func (h History) Run(t *testing.T) {
	s := &Scene{History: h, t: t, sourceLink: natstest.NewLink(t, 0, h.Source.Address())}
	url, settings := h.Source.Flow(s.sourceLink.Addrs[0], h.Target.Kind)
	s.config = srtest.File(t, "sr.yaml", srtest.Config("EAST", srtest.Flow(Stream, url, h.Target.URL, slices.Concat(settings, h.Target.Settings)...)))

	s.Change()
	s.Start()
	for _, fault := range s.deal() {
		s.Change()
		t.Log(fault.Name)
		fault.Inflict(s)
		s.Change()
		// Some faults are to find the flow at work, and others to find it still recovering.
		if s.Random.IntN(3) == 0 {
			s.AwaitEqual()
		}
	}
	s.AwaitEqual()

	// The two may have been equal in passing. A single pass that succeeds leaves nothing to come.
	s.Stop()
	s.Change()
	if pass := srtest.Start(t, nil, s.SR, "copy", "--config", s.config); pass.Wait() != 0 {
		t.Fatal("sr copy failed")
	}
	natstest.Must(t, s.compare(s.Source.Contents()))
}

// deal shuffles all kinds of fault, as often as it takes to have enough.
func (s *Scene) deal() (dealt []Fault) {
	deck := slices.Concat(commonFaults(), s.Source.Faults())
	for len(dealt) < max(s.Faults, 1) {
		s.Random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		dealt = append(dealt, deck...)
	}
	if s.Faults > 0 {
		return dealt[:s.Faults]
	}
	return dealt
}

// Change makes a few random changes to the source.
func (s *Scene) Change() { s.Source.Change(s.Random) }

// Start starts sr, which must not be running.
func (s *Scene) Start() { s.process = srtest.Start(s.t, nil, s.SR, "replicate", "--config", s.config) }

// Kill ends sr with no warning.
func (s *Scene) Kill() { s.process.Kill() }

// Stop ends sr in good order.
func (s *Scene) Stop() {
	s.process.WaitOutput(".") // by then it handles signals
	s.process.Stop()
}

// AwaitEqual waits until the target equals the source.
func (s *Scene) AwaitEqual() {
	s.t.Helper()
	want := s.Source.Contents()
	for deadline := time.Now().Add(2 * natstest.Patience); ; time.Sleep(100 * time.Millisecond) {
		err := s.compare(want)
		if err == nil {
			return
		}
		if time.Now().After(deadline) || !s.process.Running() {
			s.t.Fatal(err)
		}
	}
}

func (s *Scene) compare(want []string) error {
	var got []string
	for _, body := range s.Target.Bodies() {
		got = append(got, s.Source.Line(body))
	}
	return difference(want, got)
}
