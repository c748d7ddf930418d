package replicator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	discoveryInterval = 3 * time.Second
	// forgetAfter is how long a stream must be gone before its flow stops.
	forgetAfter = 30 * time.Second
)

// discovery follows the streams that match one flow's pattern.
type discovery struct {
	template config.Flow
	bucket   string // of the election

	mu sync.Mutex
	// seen is when each stream was last listed.
	seen            map[string]time.Time
	looked, looking bool
	err             error
	failedAt        time.Time
}

// planDiscoveries gives a discovery for each pattern in cfg. One whose pattern
// was there before keeps what it has found, so that its flows do not pause.
func planDiscoveries(cfg *config.Config, before []*discovery) (planned []*discovery) {
	for _, flow := range cfg.Streams {
		if !flow.Discovers() {
			continue
		}
		d := &discovery{template: flow, bucket: cfg.Election.Bucket, seen: map[string]time.Time{}}
		for _, old := range before {
			if !same(old.template.Source(), flow.Source()) {
				continue
			}
			old.mu.Lock()
			for stream, at := range old.seen {
				if d.wants(stream) {
					d.seen[stream] = at
				}
			}
			old.mu.Unlock()
		}
		planned = append(planned, d)
	}
	return planned
}

func (d *discovery) wants(stream string) bool {
	return d.template.Takes(stream) && stream != "KV_"+d.bucket && stream != "KV_"+election.DefaultBucket
}

// begin reports whether it is time to look, and that nobody is looking yet.
func (d *discovery) begin(due bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.looking || d.looked && !due {
		return false
	}
	d.looking = true
	return true
}

// look lists the source's streams, and reports whether those that match have changed.
// A stream that the server cannot describe is an error, unless it has a flow already. It holds up no other.
func (d *discovery) look(ctx context.Context, conns *natsconn.Pool) (changed bool, err error) {
	var streams []*js.StreamInfo
	conn, err := conns.Get(ctx, d.template.Source())
	if err == nil {
		streams, err = jsapi.Streams(ctx, conn)
		conn.Release()
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	d.looked, d.looking = true, false
	unlisted, partial := errors.AsType[*jsapi.UnlistedError](err)
	if err != nil && !partial {
		return false, d.record(err, now)
	}
	for _, info := range streams {
		name := info.Config.Name
		_, had := d.seen[name]
		switch {
		case !d.wants(name):
		case info.Config.Retention == js.WorkQueuePolicy && !d.template.Replica: // copying it would take the messages from its workers
			delete(d.seen, name)
			changed = changed || had
		default:
			d.seen[name], changed = now, changed || !had
		}
	}
	if partial {
		err = d.noteUnlisted(unlisted.Names, now)
	}
	for name, at := range d.seen {
		if now.Sub(at) > forgetAfter {
			delete(d.seen, name)
			changed = true
		}
	}
	return changed, d.record(err, now)
}

// noteUnlisted keeps the flows of streams that are down, and fails for those that match and have none.
func (d *discovery) noteUnlisted(streams []string, now time.Time) error {
	var leftOut []string
	for _, name := range streams {
		if _, hasFlow := d.seen[name]; hasFlow {
			d.seen[name] = now
		} else if d.wants(name) {
			leftOut = append(leftOut, name)
		}
	}
	if len(leftOut) == 0 {
		return nil
	}
	return &jsapi.UnlistedError{Names: leftOut}
}

// record keeps the outcome of a look for the status, and returns it.
func (d *discovery) record(err error, now time.Time) error {
	d.err = nil
	if err != nil {
		d.err, d.failedAt = fmt.Errorf("source: listing the streams for %s: %w", d.template.Stream, err), now
	}
	return d.err
}

// flows gives a flow for each stream that was found.
func (d *discovery) flows() (flows []config.Flow) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for stream := range d.seen {
		flows = append(flows, d.template.ForStream(stream))
	}
	return flows
}

// trouble is the status of a pattern whose streams cannot be listed.
func (d *discovery) trouble() (FlowStatus, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err == nil {
		return FlowStatus{}, false
	}
	return FlowStatus{
		Name: d.template.Name, Stream: d.template.Stream, Source: describe(d.template.Source()), Target: describe(d.template.Target()),
		State: Retrying, Unready: d.err.Error(), LastError: d.err.Error(), LastErrorTime: d.failedAt, LagUnknown: true,
	}, true
}

// notice says why a pattern has no flows, unless it has some or [discovery.trouble] tells.
func (d *discovery) notice() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case len(d.seen) > 0 || d.err != nil:
		return ""
	case !d.looked:
		return "the source has not yet listed its streams for " + namePattern(&d.template)
	}
	return noMatch(&d.template)
}

func namePattern(template *config.Flow) string {
	return "the pattern " + template.Stream + " of flow " + template.Name
}

func noMatch(template *config.Flow) string { return "no stream matches " + namePattern(template) }

// discover looks once, and starts or stops flows to match.
func (r *Replicator) discover(ctx context.Context, d *discovery) error {
	_, failedBefore := d.trouble()
	noticeBefore := d.notice()
	changed, err := d.look(ctx, r.conns)
	if notice := d.notice(); notice != "" && notice != noticeBefore {
		r.log.Warn(notice)
	}
	if changed {
		r.mu.Lock()
		err = errors.Join(err, r.reconcile(r.cfg, r.discoveries, false))
		r.mu.Unlock()
	}
	if err != nil && !failedBefore && ctx.Err() == nil {
		r.log.Warn("streams cannot be discovered", "stream", d.template.Stream, "error", err)
	}
	return err
}

// Flows gives the flows that a validated configuration stands for at this
// moment: those that name their stream, and one for each stream that a pattern finds.
func Flows(ctx context.Context, cfg *config.Config) ([]config.Flow, error) {
	conns := natsconn.NewPool("sr "+cfg.Name, nil)
	defer conns.Close()
	discoveries := planDiscoveries(cfg, nil)
	var errs []error
	for _, d := range discoveries {
		_, err := d.look(ctx, conns)
		errs = append(errs, err)
	}
	return slices.SortedFunc(maps.Values(wantedFlows(cfg, discoveries)), func(a, b config.Flow) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Name, b.Name))
	}), errors.Join(errs...)
}

func wantedFlows(cfg *config.Config, discoveries []*discovery) map[flowKey]config.Flow {
	wanted := map[flowKey]config.Flow{}
	for _, d := range discoveries {
		for _, flow := range d.flows() {
			wanted[flowKey{flow.Stream, flow.Name}] = flow
		}
	}
	for _, flow := range cfg.Streams { // one that names its stream wins over a pattern
		if !flow.Discovers() {
			wanted[flowKey{flow.Stream, flow.Name}] = flow
		}
	}
	return wanted
}
