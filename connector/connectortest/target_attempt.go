package connectortest

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// TargetConfig is the text of a configuration whose one flow goes to url. Each setting is a line of YAML.
func TargetConfig(url string, settings ...string) []byte {
	return []byte(srtest.Config("TEST", srtest.Flow("SOURCE", "nats://127.0.0.1:1", url, settings...)))
}

// NewTarget makes the target of [TargetConfig], and returns it with its metrics.
func NewTarget(t testing.TB, c config.Connector, url string, settings ...string) (connector.Target, *prometheus.Registry) {
	t.Helper()
	return newLeasedTarget(t, c, nil, url, settings...)
}

func newLeasedTarget(t testing.TB, c config.Connector, lease func() error, url string, settings ...string) (connector.Target, *prometheus.Registry) {
	t.Helper()
	cfg, err := config.Parse("test.yaml", TargetConfig(url, settings...), c)
	natstest.Must(t, err)
	flow, registry := cfg.Streams[0], prometheus.NewRegistry()
	target, err := flow.TargetSettings.(connector.TargetSettings).NewTarget(connector.Env{
		Site: cfg.Name, Flow: flow, Logger: slog.New(slog.DiscardHandler), Metrics: registry, Lease: lease,
	})
	natstest.Must(t, err)
	return target, registry
}

// targetEpoch is when the messages of the tests begin.
func targetEpoch() time.Time { return time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC) }

// Bucket is an origin whose messages replace those of their key.
func Bucket() connector.Origin { return connector.Origin{Identity: "bucket", Created: targetEpoch()} }

// Stream is an origin of events.
func Stream() connector.Origin {
	return connector.Origin{Identity: "stream", Created: targetEpoch(), Events: true}
}

// Tables is an origin of the rows of several tables.
func Tables() connector.Origin { return connector.Origin{Identity: "tables", ManyCollections: true} }

// Row makes m a change to a table, which has no version.
func Row(table string, m *connector.Message) *connector.Message {
	m.Collection, m.Version = table, 0
	return m
}

// Put is the message numbered seq, as JetStream gives it.
func Put(seq int, key, body string) *connector.Message {
	return &connector.Message{
		Subject: key, Key: key, Data: []byte(body), Version: uint64(seq),
		Position: connector.Position{Seq: uint64(seq)}, Time: targetEpoch().Add(time.Duration(seq) * time.Millisecond),
	}
}

// Delete is the deletion numbered seq.
func Delete(seq int, key string) *connector.Message {
	m := Put(seq, key, "")
	m.Op, m.Data = connector.Delete, nil
	return m
}

// Attempt stands where the pipeline would, and fails its test if the writer breaks the contract.
type Attempt struct {
	t      testing.TB
	writer connector.Writer

	mu       sync.Mutex
	setAside bool
	closed   bool
	// open holds the messages that are neither stored nor set aside.
	open     map[*connector.Message]bool
	refusals map[*connector.Message]error
	faults   []error
}

// OpenWriter begins an attempt, which ends with the test at the latest. Refused messages are held.
func OpenWriter(t testing.TB, target connector.Target, from connector.Origin) *Attempt {
	t.Helper()
	a, err := TryWriter(t, target, from)
	natstest.Must(t, err)
	return a
}

// TryWriter is [OpenWriter] for a target that may fail to open.
func TryWriter(t testing.TB, target connector.Target, from connector.Origin) (*Attempt, error) {
	return openOn(t, target, targetFeed{from})
}

// OpenRecalling is [OpenWriter] for a source that can be asked about its messages.
func OpenRecalling(t testing.TB, target connector.Target, from connector.Origin, source connector.Recaller) *Attempt {
	t.Helper()
	a, err := openOn(t, target, struct {
		targetFeed
		connector.Recaller
	}{targetFeed{from}, source})
	natstest.Must(t, err)
	return a
}

func openOn(t testing.TB, target connector.Target, from connector.Reader) (*Attempt, error) {
	a := &Attempt{t: t, open: map[*connector.Message]bool{}, refusals: map[*connector.Message]error{}}
	ctx, cancel := context.WithTimeout(t.Context(), natstest.Patience)
	defer cancel()
	var err error
	a.writer, err = target.Open(ctx, from, targetResults{a})
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { a.Close(0) })
	return a, nil
}

// SetAside makes refused messages dead letters from now on.
func (a *Attempt) SetAside() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setAside = true
}

// Write hands messages to the writer.
func (a *Attempt) Write(msgs ...*connector.Message) {
	a.mu.Lock()
	for _, m := range msgs {
		a.open[m] = true
	}
	a.mu.Unlock()
	lent := append([]*connector.Message(nil), msgs...)
	a.writer.Write(lent)
	clear(lent)
}

// Deliver writes messages, and waits until no message is open.
func (a *Attempt) Deliver(msgs ...*connector.Message) {
	a.t.Helper()
	a.Write(msgs...)
	a.WaitOpen(0)
}

// Open counts the messages that are neither stored nor set aside.
func (a *Attempt) Open() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.open)
}

// WaitOpen waits until exactly count messages are open.
func (a *Attempt) WaitOpen(count int) {
	a.t.Helper()
	a.wait("the answers", func() bool { return len(a.open) == count })
}

// WaitRefusal waits until m is refused, and requires a cause that holds text.
func (a *Attempt) WaitRefusal(m *connector.Message, text string) {
	a.t.Helper()
	var cause error
	a.wait("a refusal", func() bool { cause = a.refusals[m]; return cause != nil })
	if !strings.Contains(cause.Error(), text) {
		a.t.Errorf("message %d was refused with %q, want %q in it", m.Position.Seq, cause, text)
	}
}

// Refusals counts the messages that were ever refused.
func (a *Attempt) Refusals() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.refusals)
}

// WaitFault waits for a passing fault that is kind, or for any if kind is nil.
func (a *Attempt) WaitFault(kind error) {
	a.t.Helper()
	_ = a.Fault(kind)
}

// Fault is [Attempt.WaitFault], and returns the fault.
func (a *Attempt) Fault(kind error) (fault error) {
	a.t.Helper()
	a.wait("a fault", func() bool {
		for _, fault = range a.faults {
			if kind == nil || errors.Is(fault, kind) {
				return true
			}
		}
		return false
	})
	return fault
}

func (a *Attempt) wait(what string, holds func() bool) {
	a.t.Helper()
	defer func() {
		if a.t.Failed() {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.t.Logf("%d open; refusals: %v; last faults: %v", len(a.open), a.refusals, a.faults[max(0, len(a.faults)-3):])
		}
	}()
	natstest.Eventually(a.t, natstest.Patience, what, func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return holds()
	})
}

// Close ends the attempt, and gives the writer that long to confirm what is in flight.
func (a *Attempt) Close(limit time.Duration) {
	a.mu.Lock()
	closed := a.closed
	a.mu.Unlock()
	if closed {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	_ = a.writer.Close(ctx) // it may say that it ran out of time
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
}

// targetResults keeps the methods of [connector.Results] out of those of Attempt.
type targetResults struct{ *Attempt }

var _ connector.Results = targetResults{}

func (r targetResults) expect(m *connector.Message, report string) {
	if r.closed {
		r.t.Errorf("%s was reported after Close", report)
	} else if !r.open[m] {
		r.t.Errorf("%s was reported for message %d, which is not open", report, m.Position.Seq)
	}
}

func (r targetResults) Stored(msgs ...*connector.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range msgs {
		r.expect(m, "Stored")
		delete(r.open, m)
	}
}

func (r targetResults) Skipped(m *connector.Message) {
	r.t.Errorf("message %d was skipped, though it did not come from the target", m.Position.Seq)
}

func (r targetResults) Refused(_ context.Context, m *connector.Message, cause error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expect(m, "Refused")
	r.refusals[m] = cause
	if r.setAside {
		delete(r.open, m)
	}
	return r.setAside
}

func (r targetResults) Retrying(m *connector.Message, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expect(m, "Retrying")
	r.faults = append(r.faults, cause)
}

func (r targetResults) Failed(cause error) { r.t.Errorf("the attempt failed: %v", cause) }

// targetFeed is a reader that only has an origin.
type targetFeed struct{ origin connector.Origin }

var _ connector.Reader = targetFeed{}

func (f targetFeed) Origin() connector.Origin                        { return f.origin }
func (targetFeed) Read(context.Context) ([]connector.Message, error) { return nil, connector.ErrEnd }
func (targetFeed) Commit(*connector.Message)                         {}
func (targetFeed) Close(context.Context) error                       { return nil }
