// Package kafka writes a flow to Kafka topics.
//
// A message is confirmed once every in-sync replica has it. The messages of a
// key reach one partition in order. The producer is idempotent, so only a
// restart repeats records, and each carries an id by which to drop a repeat.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/flow/lanes"
	"github.com/streamreplicator/sr/internal/flow/leased"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// askLimit bounds a connection attempt, and a request other than a produce.
	askLimit = 10 * time.Second
	// deliveryLimit is how long one sick partition may hold up the rest of a
	// batch. The client gives up only on records that it knows were not written.
	deliveryLimit = 5 * time.Second
	// requestFraming is more than a request needs around one batch.
	requestFraming = 4 << 10
	// metadataPace lets the client find a partition's new leader soon.
	metadataPace = 250 * time.Millisecond
)

type target struct {
	settings *Settings
	env      connector.Env
	address  address
	metrics  *lanes.Metrics
	// logins counts the times that a broker was sent the credentials.
	logins atomic.Uint64
}

var (
	_ connector.TargetSettings = (*Settings)(nil)
	_ connector.Documenter     = (*Settings)(nil)
	_ connector.Router         = (*Settings)(nil)
	_ connector.Target         = (*target)(nil)
	_ connector.Checker        = (*target)(nil)
	_ connector.Writer         = (*writer)(nil)
	_ connector.Sizer          = (*writer)(nil)
	_ connector.Finisher       = (*writer)(nil)
)

// NewTarget implements [connector.TargetSettings].
func (s *Settings) NewTarget(env connector.Env) (connector.Target, error) {
	at, err := parseAddress(env.Flow.TargetURL)
	if err != nil {
		return nil, fmt.Errorf("target_url %w", err)
	}
	metrics, err := lanes.NewMetrics(env.Metrics, "")
	if err != nil {
		return nil, err
	}
	return &target{settings: s, env: env, address: at, metrics: metrics}, nil
}

// Destination implements [connector.Router].
func (s *Settings) Destination(m *connector.Message) (string, error) {
	return s.Topic.Chooser("topic").Choose(m)
}

// Documents implements [connector.Documenter].
func (s *Settings) Documents(from connector.Origin) connector.Documents {
	return s.Keys(from, nil).Documents(s.Topic.Chooser("topic"))
}

func (t *target) Open(ctx context.Context, from connector.Reader, results connector.Results) (connector.Writer, error) {
	records, w := newRecords(t.settings, from.Origin()), &writer{}
	idle := make(chan *producer, t.settings.Concurrency)
	// Each worker has a client of its own, so that a flush sends its batch and nobody's half.
	for range t.settings.Concurrency {
		p := &producer{target: t, records: records, results: results}
		if err := p.renew(); err != nil {
			w.closeClients()
			return nil, err
		}
		w.producers = append(w.producers, p)
		idle <- p
	}
	err := t.prepare(ctx, w.producers[0].client, from.Origin())
	if source := t.settings.Refiller(from); source != nil && err == nil {
		w.watch, err = t.startWatch(ctx, source, results)
	}
	if err != nil {
		w.closeClients()
		return nil, err
	}
	w.Writer = lanes.Start(lanes.Config{
		Settings:  t.settings.Settings,
		Keys:      records.keys,
		Batch:     t.settings.Batch,
		Metrics:   t.metrics,
		Prepare:   records.admit,
		NewSender: func() lanes.Sender { return <-idle },
	}, results)
	return w, nil
}

// prepare fails if the brokers are out of reach, or a compacted topic would keep the wrong records.
func (t *target) prepare(ctx context.Context, client *kgo.Client, from connector.Origin) error {
	if err := t.ping(ctx, client); err != nil {
		return err
	}
	if t.settings.MayCollide(from) {
		return t.refuseCompacted(ctx, client)
	}
	err := t.requireStableKey(ctx, client, true)
	if errors.Is(err, errPolicyHidden) {
		t.env.Logger.Warn(err.Error(), "remedy", policyRemedy)
		return nil
	}
	return err
}

type writer struct {
	*lanes.Writer
	producers []*producer
	// watch is nil if the source cannot fill a topic again.
	watch *watch
}

// Finish implements [connector.Finisher]. It records the topics that a short pass has just created.
func (w *writer) Finish(ctx context.Context) {
	if w.watch != nil {
		w.watch.lookAgain(ctx)
	}
}

func (w *writer) Close(ctx context.Context) error {
	if w.watch != nil {
		w.watch.close()
	}
	defer w.closeClients()
	return w.Writer.Close(ctx)
}

// closeClients drops what the clients still hold, without waiting for a broker.
func (w *writer) closeClients() {
	var closing sync.WaitGroup
	for _, p := range w.producers {
		closing.Go(p.client.Close)
	}
	closing.Wait()
}

// newClient connects to nothing yet. Idempotence is franz-go's default.
func (t *target) newClient() (*kgo.Client, error) {
	s := t.settings
	policy := backoff.Policy{Initial: s.Retry.Initial, Max: s.Retry.Max}
	opts := []kgo.Opt{
		kgo.SeedBrokers(t.address.brokers...),
		kgo.ClientID("sr"),
		kgo.Dialer(t.dial),
		kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(metadataPace),
		kgo.RetryBackoffFn(func(failures int) time.Duration { return policy.Delay(failures - 1) }),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(partitioner(s.Partitioner)),
		kgo.ProducerBatchMaxBytes(int32(s.MaxMessageBytes)),
		// A flush goes as a few requests, in flight together. The client keeps a request's
		// buffer only while it uses it often, and growing one anew took a tenth of the time.
		kgo.BrokerMaxWriteBytes(int32(max(s.MaxMessageBytes, s.Batch.Bytes/4) + requestFraming)),
		kgo.ManualFlushing(),
		// The lanes bound what a client holds.
		kgo.MaxBufferedRecords(math.MaxInt32),
	}
	if login := s.login(t.address); login.Username != "" {
		opts = append(opts, kgo.SASL(t.mechanism(login)))
	}
	return kgo.NewClient(opts...)
}

func (t *target) dial(ctx context.Context, network, broker string) (net.Conn, error) {
	dialer := &leased.Dialer{Net: net.Dialer{Timeout: askLimit}, Lease: t.env.Lease}
	if !t.address.tls {
		return dialer.Dial(ctx, network, broker)
	}
	settings, err := natsconn.TLSConfig(t.env.Flow.TargetTLS, t.address.insecure)
	if err != nil {
		return nil, err
	}
	return dialer.DialTLS(ctx, network, broker, settings)
}

func partitioner(name string) kgo.Partitioner {
	if name == CRC32 {
		return kgo.StickyKeyPartitioner(func(key []byte, partitions int) int {
			return int(crc32.ChecksumIEEE(key) % uint32(partitions))
		})
	}
	return kgo.StickyKeyPartitioner(nil)
}

func (t *target) mechanism(login Auth) sasl.Mechanism {
	if login.Mechanism == Plain {
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			t.logins.Add(1)
			return plain.Auth{User: login.Username, Pass: login.Password}, nil
		})
	}
	credentials := func(context.Context) (scram.Auth, error) {
		t.logins.Add(1)
		return scram.Auth{User: login.Username, Pass: login.Password}, nil
	}
	if login.Mechanism == ScramSHA256 {
		return scram.Sha256(credentials)
	}
	return scram.Sha512(credentials)
}

// ping returns nil if any broker answers.
func (t *target) ping(ctx context.Context, client *kgo.Client) error {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	logins := t.logins.Load()
	err := client.Ping(ctx)
	if errors.Is(err, io.EOF) && t.logins.Load() > logins {
		return fmt.Errorf("%w: the broker closed the connection on seeing the credentials", connector.ErrLogin)
	}
	return explain(err)
}

// explain marks the errors that the pipeline tells apart.
func explain(err error) error {
	if err == nil {
		return nil
	}
	answer, answered := errors.AsType[*kerr.Error](err)
	if !answered {
		return fmt.Errorf("the brokers are %w: %w", connector.ErrUnreachable, err)
	}
	switch answer {
	case kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState,
		kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed:
		return fmt.Errorf("%w: %w", connector.ErrLogin, err)
	}
	return err
}
