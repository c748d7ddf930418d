package kafka

import (
	"context"
	"encoding/hex"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
)

const watchEvery = 2 * time.Second

// watch tells the source the id of each topic, so that it can fill one again that was recreated.
type watch struct {
	topics  Topics
	source  connector.Snapshotter
	results connector.Results
	// client is its own, since a producer replaces its client after some faults.
	client *kgo.Client

	stop    context.CancelFunc
	running sync.WaitGroup
}

func (t *target) startWatch(ctx context.Context, source connector.Snapshotter, results connector.Results) (*watch, error) {
	client, err := t.newClient()
	if err != nil {
		return nil, err
	}
	w := &watch{topics: t.settings.Topic, source: source, results: results, client: client}
	ids, missing := w.topicIDs(ctx)
	for _, topic := range missing {
		ids[topic] = ""
	}
	if err := source.WritesTo(ctx, ids); err != nil {
		client.Close()
		return nil, err
	}
	ctx, w.stop = context.WithCancel(context.WithoutCancel(ctx))
	w.running.Go(func() {
		for backoff.Sleep(ctx, watchEvery) == nil {
			w.lookAgain(ctx)
		}
	})
	return w, nil
}

// lookAgain passes over a missing topic. A refill would create it, before the operator can do that with its settings.
func (w *watch) lookAgain(ctx context.Context) {
	ids, _ := w.topicIDs(ctx)
	if err := w.source.WritesTo(ctx, ids); err != nil && ctx.Err() == nil {
		w.results.Failed(err)
	}
}

// topicIDs leaves out the topics that the brokers do not tell of now.
func (w *watch) topicIDs(ctx context.Context) (ids map[string]string, missing []string) {
	ids = map[string]string{}
	for _, name := range w.topics.Distinct() {
		switch topic, err := describe(ctx, w.client, name, false); {
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			missing = append(missing, name)
		case errors.Is(err, connector.ErrUnreachable):
			return ids, missing
		case err == nil && topic.TopicID != [16]byte{}: // before Kafka 2.8, topics have no ids
			ids[name] = w.topics.Incarnation(name, hex.EncodeToString(topic.TopicID[:]))
		}
	}
	return ids, missing
}

func (w *watch) close() {
	w.stop()
	w.running.Wait()
	w.client.Close()
}
