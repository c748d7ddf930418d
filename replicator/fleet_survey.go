package replicator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/broadcast"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

const (
	// listenFor is long enough to hear every live node once.
	listenFor = shareInterval * 3 / 2
	// surveyTimeout leaves a slow server time to be reached first.
	surveyTimeout = listenFor + 5*time.Second
)

// Survey listens for 3 s to the nodes that run a validated configuration, and
// gives their fleet. It publishes nothing, and fails if it hears no node.
func Survey(ctx context.Context, cfg *config.Config) (Fleet, error) {
	var boards []*board
	var listening sync.WaitGroup
	for _, place := range places(cfg) {
		b := newBoard(place, cfg.Name, "")
		boards = append(boards, b)
		listening.Go(func() { b.listen(ctx) })
	}
	listening.Wait()
	if len(boards) == 0 {
		return Fleet{}, errors.New("nothing in the configuration is elected, so its nodes share no status; ask a node's monitor_port")
	}
	if ctx.Err() != nil {
		return Fleet{}, ctx.Err()
	}

	var sightings []sighting
	var faults []error
	for _, b := range boards {
		seen, failed := b.sightings()
		sightings, faults = append(sightings, seen...), append(faults, failed...)
	}
	if len(sightings) == 0 {
		return Fleet{}, cmp.Or(errors.Join(faults...),
			errors.New("no node was heard: none is running, or none may publish and subscribe to "+StatusSubject(boards[0].place.bucket, cfg.Name)))
	}
	var notices []Notice
	for _, err := range faults {
		notices = append(notices, Notice{Text: err.Error()})
	}
	return merge(sightings, expectedFlows(cfg, sightings), notices...), nil
}

// listen connects, and returns when it has heard the place for listenFor, or cannot.
func (b *board) listen(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	nc, err := natsconn.Lasting(ctx, b.place.endpoint, "sr status", nil)
	if err != nil {
		b.setFault(err)
		return
	}
	defer nc.Close()
	b.attend(ctx, nc, func(channel *broadcast.Channel) {
		select {
		case <-time.After(listenFor):
		case <-channel.Lost():
		case <-ctx.Done():
		}
		cancel()
	})
}

// expectedFlows gives a row for each flow in cfg, for the case that no node speaks of it.
// A pattern has one only if none of its flows was heard of, and no node says that it has none.
func expectedFlows(cfg *config.Config, sightings []sighting) (expected []FleetFlow) {
	streamsOf := map[string][]string{}
	var notices []string
	for _, s := range sightings {
		notices = append(notices, s.Notices...)
		for _, f := range s.Flows {
			streamsOf[f.Name] = append(streamsOf[f.Name], f.Stream)
		}
	}
	for _, flow := range cfg.Streams {
		if flow.Discovers() && (slices.ContainsFunc(streamsOf[flow.Name], flow.Takes) || slices.Contains(notices, noMatch(&flow))) {
			continue
		}
		f := FleetFlow{FlowStatus: FlowStatus{
			Name: flow.Name, Stream: flow.Stream, Source: describe(flow.Source()), Target: describe(flow.Target()), Replica: flow.Replica,
		}}
		why := "no node that was heard has this flow"
		if flow.LeaderElectionName == "" {
			why += "; it is not elected, so ask a node's monitor_port"
		}
		f.loseSight(Unknown, why)
		expected = append(expected, f)
	}
	return expected
}
