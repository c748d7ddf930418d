package e2e

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestCutoverRefusesAConsumerThatWouldMissAMessageBetweenTwoCopies(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*pair) error{
		"deleted": func(p *pair) error {
			stream, err := p.target.JS.Stream(p.t.Context(), "ORDERS")
			natstest.Must(p.t, err)
			return stream.DeleteMsg(p.t.Context(), 2)
		},
		"dropped by a limit for each subject": func(p *pair) error {
			cfg := p.target.Info("ORDERS").Config
			cfg.MaxMsgsPerSubject = 2
			_, err := p.target.JS.UpdateStream(p.t.Context(), cfg)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.Stream(orders())
			p.source.Fill("orders.rare", 1, 1, 10)
			p.fill(2, 4)
			addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
			addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "rare", FilterSubject: "orders.rare"})
			exits(t, 0, p.byFlags("copy"))
			natstest.Must(t, lose(p))

			exits(t, 1, p.byFlags("cutover", "--yes"), "^refuse +app", "would miss source sequence 2", "^create +rare")
			consume(t, p.source, "app", 2)
			exits(t, 0, p.byFlags("cutover", "--yes"))
			goesOnWith(t, p.target, "app", 3, 4)
		})
	}
}

func TestCutoverFailsIfNoFlowWillBringTheNewestMessages(t *testing.T) {
	p := ordersPair(t, 5) // it has no consumer, as a bucket has none
	exits(t, 0, byFile(t, "copy", p.config()))
	p.fill(6, 7)
	exits(t, 1, byFile(t, "cutover", p.config(), "--yes"), "sequence 6 of ORDERS is not on the target")
	exits(t, 0, byFile(t, "copy", p.config()))
	exits(t, 0, byFile(t, "cutover", p.config(), "--yes"))
	declare(t, p.target, orders())
}

func TestCutoverAsksAgainIfAResetIsLost(t *testing.T) {
	const reset = "$JS.API.CONSUMER.RESET.ORDERS.app"
	p := ordersPair(t, 5)
	addConsumer(t, p.source, jetstream.ConsumerConfig{Durable: "app"})
	consume(t, p.source, "app", 3)
	exits(t, 0, p.byFlags("copy"))

	account, lost := p.target.Nodes[0].Embedded().GlobalAccount(), make(chan bool, 1)
	natstest.Must(t, account.AddMapping(reset, "lost"))
	_, err := p.target.JS.Conn().Subscribe("lost", func(*nats.Msg) { lost <- account.RemoveMapping(reset) })
	natstest.Must(t, err)
	natstest.Must(t, p.target.JS.Conn().Flush())
	exits(t, 0, p.byFlags("cutover", "--yes"))
	if len(lost) == 0 {
		t.Error("no reset was lost")
	}
	goesOnWith(t, p.target, "app", 4, 5)
}
