package targettest

import (
	"context"
	"crypto/rand"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Topic exists in each [Kafka], with six partitions. It takes batches of up to 16 KiB.
const Topic = "docs"

// Kafka is one broker of kfake, which clients reach through a link.
type Kafka struct {
	connectortest.Destination
	Cluster *kfake.Cluster
	t       testing.TB
}

// NewKafka starts a broker.
func NewKafka(t testing.TB, options ...kfake.Opt) *Kafka {
	t.Helper()
	k := &Kafka{t: t}
	listen := func(network, address string) (net.Listener, error) {
		listener, err := net.Listen(network, address)
		if err != nil {
			return nil, err
		}
		k.Link = natstest.NewLink(t, 0, listener.Addr().String())
		front, err := net.ResolveTCPAddr(network, k.Link.Addrs[0])
		return advertised{listener, front}, err
	}
	var err error
	k.Cluster, err = kfake.NewCluster(append(options, kfake.NumBrokers(1), kfake.ListenFn(listen))...)
	natstest.Must(t, err)
	t.Cleanup(k.Cluster.Close)
	natstest.Must(t, k.Cluster.CreateTopic(Topic, 6, map[string]string{"max.message.bytes": "16384"}))

	var noise strings.Builder // which does not compress to within the limit
	for noise.Len() < 32<<10 {
		noise.WriteString(rand.Text())
	}
	k.URL, k.Settings = "kafka://"+k.Link.Addrs[0], []string{"topic: " + Topic}
	k.Poison, k.Appends = `{"noise":"`+noise.String()+`"}`, true
	k.Changes = func() (changes []connectortest.Change) {
		for _, record := range k.Records(Topic) {
			changes = append(changes, connectortest.Change{ID: string(record.Key), Body: string(record.Value), Deleted: record.Value == nil})
		}
		return changes
	}
	return k
}

// advertised makes a broker give clients the link's address as its own.
type advertised struct {
	net.Listener
	front net.Addr
}

func (a advertised) Addr() net.Addr { return a.front }

// Records reads what a topic now holds, each partition's in order.
func (k *Kafka) Records(topic string) (records []*kgo.Record) {
	k.t.Helper()
	count := 0
	for _, partition := range k.Cluster.PartitionInfos(topic) {
		count += int(partition.HighWatermark)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Link.Addrs...), kgo.ConsumeTopics(topic), kgo.DisableClientMetrics())
	natstest.Must(k.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(k.t.Context(), natstest.Patience)
	defer cancel()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		natstest.Must(k.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}
