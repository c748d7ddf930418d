package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func longControlLine() natstest.Option { return natstest.Config("max_control_line: 16384") }

// fillAroundLongSubject stores payloads 1 to 3, the second on a subject of size bytes.
func (p *pair) fillAroundLongSubject(size int) (subject string) {
	p.t.Helper()
	subject = "orders." + strings.Repeat("x", size-len("orders."))
	p.source.Stream(orders())
	p.fill(1, 1)
	natstest.Must(p.t, p.source.Conn.Publish(subject, natstest.Payload(2, 100))) // a reply subject might not fit
	p.source.WaitFor("ORDERS", 2)
	p.fill(3, 3)
	return subject
}

// waitPastLongSubject waits for payload 3, and gives what the target then holds.
func (p *pair) waitPastLongSubject(sr *srtest.Process) []int {
	p.t.Helper()
	natstest.Eventually(p.t, natstest.Patience, "the message after the long subject", func() bool {
		requireReachable(p.t, sr)
		return p.target.Newest("ORDERS", "") == 3
	})
	return p.target.Numbers("ORDERS", "")
}

func requireReachable(t *testing.T, sr *srtest.Process) {
	t.Helper()
	if line := sr.Line("unreachable"); line != "" {
		t.Fatalf("the target was blamed: %s", line)
	}
}

func TestSubjectNearTheControlLineLimitIsCopiedOrSetAside(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size    int
		setting string
	}{
		"4050 bytes":      {4050, "no_target_create: false"},
		"4085 bytes":      {4085, "no_target_create: false"},
		"no fast batches": {4085, "no_target_create: true"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.fillAroundLongSubject(c.size)
			p.target.Stream(orders())
			config := p.config(append(toFile(t), c.setting)...)
			switch have := p.waitPastLongSubject(replicate(t, config)); {
			case slices.Equal(have, []int{1, 2, 3}):
				exits(t, 0, byFile(t, "verify", config), "matches: 3 messages")
			case slices.Equal(have, []int{1, 3}):
				exits(t, 0, byFile(t, "admin dead-letters list", config), "sequence 2,")
			default:
				t.Errorf("the target holds %v", have)
			}
		})
	}
}

func TestLongSubjectIsCopiedWhereBothServersAllowIt(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t, longControlLine()), natstest.Server(t, longControlLine()))
	subject := p.fillAroundLongSubject(6000)
	config := p.config(toFile(t)...)
	natstest.Must(t, natstest.Audit(p.waitPastLongSubject(replicate(t, config)), 1, 3))
	if got := p.target.Raw("ORDERS", 2).Subject; got != subject {
		t.Errorf("the copy's subject has %d bytes, want %d", len(got), len(subject))
	}
	exits(t, 0, byFile(t, "verify", config), "matches: 3 messages")
}

func TestSubjectThatCannotFitIsADeadLetter(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size, replicas int
		settings       []string
	}{
		"as it is":    {6000, 1, nil},
		"replicated":  {6000, 3, nil},
		"once mapped": {3900, 1, []string{"target_subject_prefix: " + strings.Repeat("p", 200)}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pairOf(t, natstest.Server(t, longControlLine()), natstest.Cluster(t, c.replicas))
			p.fillAroundLongSubject(c.size)
			config := p.config(slices.Concat(toFile(t), c.settings, []string{fmt.Sprint("target_replicas: ", c.replicas)})...)
			if have := p.waitPastLongSubject(replicate(t, config)); !slices.Equal(have, []int{1, 3}) {
				t.Errorf("the target holds %v", have)
			}
			exits(t, 0, byFile(t, "admin dead-letters list", config), "sequence 2,")
			exits(t, 1, byFile(t, "verify", config), "missing: source sequence 2")
		})
	}
}

func TestSubjectThatCannotFitHoldsTheFlowAtItsMessage(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t, longControlLine()), natstest.Server(t))
	p.fillAroundLongSubject(6000)
	sr := p.replicate()
	natstest.Eventually(t, natstest.Patience, "the flow to name the message", func() bool {
		requireReachable(t, sr)
		return sr.Line(alarm, "source sequence 2", "subject") != ""
	})
	p.expect(1, 1)
}

func TestCopySetsAsideASubjectThatCannotFit(t *testing.T) {
	t.Parallel()
	p := pairOf(t, natstest.Server(t, longControlLine()), natstest.Server(t))
	p.fillAroundLongSubject(6000)
	config := p.config(toFile(t)...)
	sr := start(t, byFile(t, "copy", config)...)
	if have := p.waitPastLongSubject(sr); !slices.Equal(have, []int{1, 3}) {
		t.Errorf("the target holds %v", have)
	}
	sr.Wait()
	exits(t, 0, byFile(t, "admin dead-letters list", config), "sequence 2,")
}
