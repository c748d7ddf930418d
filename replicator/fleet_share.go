package replicator

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/broadcast"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// exchange shares this node's status with those that elect in one place, and hears theirs.
type exchange struct {
	*board
	r *Replicator
	// sender is "<node id>.<exchange id>". Two places can be one account, where each of their bulletins must be kept.
	sender string
	// flows and discoveries are those that elect in this place, or would if they
	// were elected. So an account hears nothing of flows that have no part in it. r.mu guards them.
	flows       []*flow
	discoveries []*discovery
}

// places gives each place where cfg holds an election.
func places(cfg *config.Config) (all []ballot) {
	seen := map[string][]ballot{}
	add := func(endpoint config.Endpoint) {
		place := ballotOf(cfg, endpoint)
		if !slices.ContainsFunc(seen[endpoint.URL], func(other ballot) bool { return same(other, place) }) {
			seen[endpoint.URL] = append(seen[endpoint.URL], place)
			all = append(all, place)
		}
	}
	for i := range cfg.Streams {
		if flow := &cfg.Streams[i]; flow.LeaderElectionName != "" {
			add(cfg.ElectionEndpoint(flow))
		}
	}
	if cfg.Heartbeats != nil && cfg.Heartbeats.LeaderElection {
		add(heartbeatElection(cfg))
	}
	return all
}

// planExchanges keeps an exchange for each place where cfg elects, and tells it its flows. It needs r.mu held.
func (r *Replicator) planExchanges(cfg *config.Config, discoveries []*discovery) {
	if r.dryRun || r.once != nil {
		return
	}
	before := exchangesByURL(r.exchanges)
	var planned []*part[*exchange]
	for _, place := range places(cfg) {
		p := before.take(place)
		if p == nil {
			p = succeed(nil, &exchange{board: newBoard(place, r.site, r.id), r: r, sender: r.id + "." + nuid.Next()})
		}
		p.work.flows, p.work.discoveries = nil, nil
		planned = append(planned, p)
	}
	for _, unwanted := range before {
		for _, p := range unwanted {
			p.retire()
		}
	}
	r.exchanges = planned

	present := exchangesByURL(planned)
	for _, f := range r.currentFlows() {
		if p := present.find(ballotOf(cfg, cfg.ElectionEndpoint(&f.config))); p != nil {
			p.work.flows = append(p.work.flows, f)
		}
	}
	for _, d := range discoveries {
		if p := present.find(ballotOf(cfg, cfg.ElectionEndpoint(&d.template))); p != nil {
			p.work.discoveries = append(p.work.discoveries, d)
		}
	}
}

// exchangeIndex finds the exchange of a place without comparing it in depth with every other.
type exchangeIndex map[string][]*part[*exchange]

func exchangesByURL(parts []*part[*exchange]) exchangeIndex {
	index := exchangeIndex{}
	for _, p := range parts {
		url := p.work.place.endpoint.URL
		index[url] = append(index[url], p)
	}
	return index
}

func (index exchangeIndex) find(place ballot) *part[*exchange] {
	for _, p := range index[place.endpoint.URL] {
		if same(p.work.place, place) {
			return p
		}
	}
	return nil
}

func (index exchangeIndex) take(place ballot) *part[*exchange] {
	found, url := index.find(place), place.endpoint.URL
	index[url] = slices.DeleteFunc(index[url], func(p *part[*exchange]) bool { return p == found })
	return found
}

func (e *exchange) run(ctx context.Context) error {
	nc, release, err := persist(ctx, e.setFault, func() (*nats.Conn, func(), error) { return e.r.electing.get(e.place) })
	if err != nil {
		return err
	}
	defer release()
	e.attend(ctx, nc, func(channel *broadcast.Channel) { e.share(ctx, channel) })
	return nil
}

// share sends bulletins until the channel is lost, or says farewell when ctx ends.
func (e *exchange) share(ctx context.Context, channel *broadcast.Channel) {
	// The first waits until a flow with nothing in its way has been elected.
	timer := time.NewTimer(shareInterval / 8)
	defer timer.Stop()
	for {
		select {
		case <-channel.Lost():
			return
		case <-ctx.Done():
			_ = channel.Send(e.sender, nil) // without it, the others see that this node is silent
			return
		case <-timer.C:
		}
		timer.Reset(shareInterval)
		if err := e.send(channel); err != nil {
			e.r.log.Debug("could not share the status", "error", err)
		}
	}
}

func (e *exchange) send(channel *broadcast.Channel) error {
	e.r.mu.Lock()
	flows, discoveries := e.flows, e.discoveries
	e.r.mu.Unlock()
	text, err := json.Marshal(e.r.bulletin(flows, discoveries))
	if err != nil {
		return err
	}
	return channel.Send(e.sender, text)
}

// bulletin is this node's word on these flows and patterns, and on itself.
func (r *Replicator) bulletin(flows []*flow, discoveries []*discovery) bulletin {
	b := bulletin{Host: r.host, Uptime: time.Since(r.created), Flows: make([]sharedFlow, 0, len(flows)), Notices: r.notices(discoveries)}
	for _, f := range flows {
		report := f.report()
		entry := sharedFlow{FlowStatus: report.FlowStatus, Elected: f.ballot.held()}
		if report.leading {
			entry.Term = time.Since(report.ledAt).Truncate(time.Millisecond) + time.Millisecond
		}
		if report.unfit != nil {
			entry.Unfit = report.unfit.Error()
		}
		b.Flows = append(b.Flows, entry)
	}
	for _, d := range discoveries {
		if trouble, ok := d.trouble(); ok {
			b.Flows = append(b.Flows, sharedFlow{FlowStatus: trouble})
		}
	}
	return b
}

// ownBulletin covers every flow.
func (r *Replicator) ownBulletin() bulletin {
	r.mu.Lock()
	flows, discoveries := r.currentFlows(), r.discoveries
	r.mu.Unlock()
	return r.bulletin(flows, discoveries)
}

// notices words this node's trouble that is no flow's.
func (r *Replicator) notices(discoveries []*discovery) (notices []string) {
	if r.programNotices != nil {
		notices = append(notices, r.programNotices()...)
	}
	for _, d := range discoveries {
		if notice := d.notice(); notice != "" {
			notices = append(notices, notice)
		}
	}
	r.mu.Lock()
	beats := r.heartbeats
	wanted := beats != nil && !beats.retired
	r.mu.Unlock()
	if wanted {
		if err := beats.work.trouble(); err != nil {
			notices = append(notices, "heartbeats are failing: "+err.Error())
		}
	}
	return notices
}

// Fleet reports every flow as the node that runs it last saw it. It asks no server, and may be called at any time.
func (r *Replicator) Fleet() Fleet {
	self := sighting{bulletin: r.ownBulletin(), id: r.id, self: true}
	r.mu.Lock()
	exchanges := r.exchanges
	r.mu.Unlock()

	sightings := []sighting{self}
	// An account that may not share is no trouble, until that hides a flow which another node leads.
	followsOthers := slices.ContainsFunc(self.Flows, func(f sharedFlow) bool { return f.State == Standby })
	for _, p := range exchanges {
		seen, faults := p.work.sightings()
		sightings = append(sightings, seen...)
		for _, err := range faults {
			if followsOthers || !errors.Is(err, natsconn.ErrDenied) {
				sightings[0].Notices = append(sightings[0].Notices, err.Error())
			}
		}
	}
	return merge(sightings, nil)
}
