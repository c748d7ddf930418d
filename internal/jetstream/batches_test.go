package jetstream

import (
	"context"
	"errors"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/flow/buffer"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// idleResults is for an attempt that writes nothing.
type idleResults struct {
	connector.Results
	fail context.CancelCauseFunc
}

func (r idleResults) Failed(cause error) { r.fail(cause) }

func TestBatchesGoOffWhenNoFlowHasNeededThemForAWhile(t *testing.T) {
	t.Parallel()
	for name, isOwn := range map[string]bool{"its own": true, "those of a flow that is gone": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to, conns := natstest.Server(t), natstest.Server(t), natsconn.NewPool("test", nil)
			t.Cleanup(conns.Close)
			env := connectortest.SourceEnv(t)
			env.Flow.SourceURL, env.Flow.TargetURL, env.Flow.TargetStream = from.URL(), to.URL(), env.Flow.Stream
			opts := Options{Conns: conns, Buffer: new(buffer.Pool).Join(), Observer: Unobserved{}, BatchesLinger: time.Second}
			source, target, owner := NewSource(env, opts), NewTarget(env, opts), "WEST/ORDERS/WEST"
			if isOwn {
				owner = target.batchesOwner()
			}
			declared := js.StreamConfig{Name: env.Flow.Stream, Subjects: []string{"orders.>"}}
			from.Stream(declared)
			to.Stream(plan.WithBatches(declared, owner))

			open := func() (ended context.Context, end func()) {
				ended, fail := context.WithCancelCause(t.Context())
				reader, err := source.Open(ended)
				natstest.Must(t, err)
				writer, err := target.Open(ended, reader, idleResults{fail: fail})
				natstest.Must(t, err)
				natstest.Must(t, writer.(connector.Resumer).Resume(ended))
				return ended, func() { natstest.Must(t, errors.Join(writer.Close(t.Context()), reader.Close(t.Context()))) }
			}
			ended, end := open()
			if !to.Info(declared.Name).Config.AllowBatchPublish {
				t.Error("batches went off at once")
			}
			natstest.Eventually(t, natstest.Patience, "the attempt to end", func() bool { return errors.Is(context.Cause(ended), connector.ErrReopen) })
			end()

			_, end = open()
			defer end()
			_, err := to.JS.CreateStream(t.Context(), declared)
			natstest.Must(t, err)
		})
	}
}
