package fill

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/consumers"
	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/snapshot"
)

const (
	// statesWindow is small, since whatever follows the consumers is sent in vain.
	statesWindow = 256 << 10
	// maxBytesForStates bounds a stream whose blocks are read only to reach the consumers behind them.
	maxBytesForStates = 32 << 20
)

// consumer has the JSON names of an archive.
type consumer struct {
	name   string
	Config json.RawMessage `json:"config"`
	State  consumerState   `json:"state"`
}

func (c *consumer) isApplications() bool {
	whole := jsapi.WholeConsumer{RawConfig: c.Config}
	whole.Name = c.name
	return json.Unmarshal(c.Config, &whole.Config) == nil && consumers.IsApplications(&whole)
}

// addListed adds the consumers that a snapshot did not give, each at its ack floor.
// Those that cannot be listed are left to whoever follows the source's consumers afterwards.
func addListed(ctx context.Context, source jsapi.Stream, known []consumer) ([]consumer, error) {
	listed, err := source.WholeConsumers(ctx)
	if err != nil && !errors.Is(err, jsapi.ErrIncomplete) && !errors.Is(err, natsconn.ErrDenied) {
		return nil, err
	}
	isKnown := map[string]bool{}
	for _, c := range known {
		isKnown[c.name] = true
	}
	for _, c := range listed {
		if !isKnown[c.Name] {
			floor := position{c.AckFloor.Consumer, durable.AckedThrough(&c.ConsumerInfo)}
			known = append(known, consumer{c.Name, c.RawConfig, consumerState{Delivered: floor, AckFloor: floor}})
		}
	}
	return known, nil
}

// ConsumerStates tells which messages the source's consumers have not acknowledged, by their names. It tells nothing
// where that would take a time that grows with the stream, or where no snapshot is allowed or possible.
func ConsumerStates(ctx context.Context, source jsapi.Stream, info *js.StreamInfo) (map[string]consumers.State, error) {
	if !hasArchive(info) && (info.Config.Storage != js.FileStorage || info.State.Bytes > maxBytesForStates) {
		return nil, nil
	}
	found, err := readConsumers(ctx, source, info)
	if isRefusal(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	states := map[string]consumers.State{}
	for _, c := range found {
		states[c.name] = consumers.State{Delivered: c.State.Delivered.Stream, Pending: slices.Sorted(maps.Keys(c.State.Pending))}
	}
	return states, nil
}

func readConsumers(ctx context.Context, source jsapi.Stream, info *js.StreamInfo) ([]consumer, error) {
	opts := snapshot.Options{Window: snapshot.FixedWindow, Consumers: true}
	if hasArchive(info) {
		opts.Window = statesWindow
	}
	chunks, err := snapshot.Open(ctx, source, opts)
	if err != nil {
		return nil, err
	}
	defer chunks.Close()
	if !hasArchive(info) {
		return decodeBlocks(decompress(chunks), source.Name, func(*message, bool) error { return nil })
	}
	_, found, err := (&archiveDecoder{input{from: decompress(chunks)}}).head()
	return found, err
}
