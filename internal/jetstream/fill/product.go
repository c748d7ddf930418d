package fill

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// product is the stream that a fill makes.
type product struct {
	stream jsapi.Stream
	raw    json.RawMessage
	config js.StreamConfig
	format format
	// misplacesRelativeStarts says that a server which is still catching up starts such a consumer at its own end, whatever the restored state.
	misplacesRelativeStarts bool
	// firstStep and lastStep are the turns that the start and the end of its restore take.
	firstStep, lastStep step
}

func newProduct(ctx context.Context, target jsapi.Stream, config json.RawMessage, held *js.StreamState) (*product, error) {
	p := &product{stream: target, raw: config}
	var fields jsapi.RawConfig
	if err := cmp.Or(json.Unmarshal(config, &p.config), json.Unmarshal(config, &fields)); err != nil {
		return nil, fmt.Errorf("the stream's configuration: %w", err)
	}
	server, err := releaseBehind(ctx, target.Conn)
	if err != nil {
		return nil, err
	}
	if server.purgesAtFirstSeq() && p.config.FirstSeq > 0 {
		delete(fields, "first_seq")
		p.raw, _ = json.Marshal(fields) // it was JSON before
	}
	p.format, err = formatFor(server, p.config.Storage, held)
	p.misplacesRelativeStarts = server.minor < 12 && p.config.Replicas > 1
	p.firstStep, p.lastStep = starting, ending
	switch {
	case !target.Conn.Lone():
	case server.minor < oldestWithArchive:
		p.lastStep = startingAndEnding
	case p.format == archive:
		p.firstStep = startingAndEnding
	}
	return p, err
}

// check compares what the server has made with the count messages up to last that it was sent.
func (p *product) check(state *js.StreamState, source *js.StreamConfig, last, count uint64) error {
	hasTakenMore := state.LastSeq > last // which may have pushed others out
	if hasTakenMore || state.LastSeq == last && (state.Msgs == count || state.Msgs < count && p.mayDrop(source)) {
		return nil
	}
	return fmt.Errorf("target: the restored stream has %d messages up to sequence %d, but was sent %d up to %d", state.Msgs, state.LastSeq, count, last)
}

// mayDrop reports whether the stream's settings may remove messages that the source held a moment ago.
func (p *product) mayDrop(source *js.StreamConfig) bool {
	c := &p.config
	isTighter := func(limit, sources int64) bool { return limit > 0 && (sources <= 0 || limit < sources) }
	return c.Retention != js.LimitsPolicy || c.MaxAge > 0 || c.AllowMsgTTL || c.AllowMsgSchedules ||
		isTighter(c.MaxMsgs, source.MaxMsgs) || isTighter(c.MaxBytes, source.MaxBytes) || isTighter(c.MaxMsgsPerSubject, source.MaxMsgsPerSubject)
}

// isOwn goes by the subjects and the metadata, in which a replica names its writer.
func (p *product) isOwn(found *js.StreamConfig) bool {
	for key, value := range p.config.Metadata {
		if !strings.HasPrefix(key, "_nats.") && found.Metadata[key] != value {
			return false
		}
	}
	return len(p.config.Subjects) == 0 || slices.Equal(found.Subjects, p.config.Subjects)
}
