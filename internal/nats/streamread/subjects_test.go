package streamread

import (
	"fmt"
	"maps"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestSubjectsAreTheSameListedOrRead(t *testing.T) {
	site, admin, stream := newStream(t)
	for n := range 100 {
		site.Publish(fmt.Sprint("s.", n%40), nil, nil)
	}
	natstest.Must(t, admin.Purge(t.Context(), jetstream.WithPurgeSubject("s.19"))) // the newest message too
	listed, read := map[string]bool{}, map[string]bool{}
	natstest.Must(t, Subjects(t.Context(), stream, "s.>", func(subject string) { listed[subject] = true }))
	natstest.Must(t, readSubjects(t.Context(), stream, "s.>", 100, func(subject string) { read[subject] = true }))
	if len(listed) != 39 || !maps.Equal(listed, read) {
		t.Fatalf("listed %v and read %v, want the same 39", listed, read)
	}
}

func TestOnlyManySubjectsWithFewMessagesAreRead(t *testing.T) {
	for _, c := range []struct {
		subjects, msgs uint64
		want           bool
	}{{100, 100, false}, {100_000, 100_000, false}, {1_000_000, 1_000_000, true}, {1_000_000, 64_000_000, false}} {
		if got := readingIsQuicker(&jetstream.StreamState{NumSubjects: c.subjects, Msgs: c.msgs}); got != c.want {
			t.Errorf("%d subjects in %d messages: got %v", c.subjects, c.msgs, got)
		}
	}
}

func TestAShortScanReadsLittlePastItsEnd(t *testing.T) {
	p := pulls{headersOnly: true}
	if got := p.batchFor(p.enoughFor(512, 8<<20)); got < 512 || got > 1024 {
		t.Errorf("a scan of 512 headers asks for %d", got)
	}
	p.arrived(100, 900)
	if got := p.batchFor(1_000_000); got < 10_000 {
		t.Errorf("a request for 10,000 small messages' bytes may bring only %d", got)
	}
}
