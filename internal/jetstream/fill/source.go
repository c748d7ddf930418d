package fill

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/snapshot"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

const (
	// A fill waits for a lost source as long as it has worked, and at least minPatience.
	minPatience = 2 * time.Minute
	retryPause  = 250 * time.Millisecond
	// rereadShare is the part of a stream, as its inverse, that is worth reading again to have the rest compressed.
	rereadShare = 8
	// maxVainSnapshots is how many may in turn give nothing new.
	maxVainSnapshots = 2
)

var errSourceChanged = errors.New("the stream was recreated or rolled back during the fill")

// source reads a stream into a transfer. It starts with a snapshot where it can. That cannot be
// resumed, so after a failure it either passes over the start of another, or reads on by a scan.
type source struct {
	stream        jsapi.Stream
	info          *js.StreamInfo
	window, ahead int
	log           *slog.Logger
	to            *transfer

	// renewed is a connection in place of the job's, or nil.
	renewed       *natsconn.Conn
	vainSnapshots int
	consumers     []consumer
	// hasConsumers says that none is missing from consumers, and hasMessages that all have been read.
	hasConsumers, hasMessages bool
}

func (s *source) close() {
	if s.renewed != nil {
		s.renewed.Release()
	}
}

func (s *source) read(ctx context.Context) error {
	s.hasConsumers = s.to.job.Consumer == nil
	began := time.Now()
	advanced := began
	for isRetry := false; ; isRetry = true {
		before := s.to.seq
		err := s.try(ctx, isRetry)
		if s.to.seq > before {
			advanced = time.Now()
		}
		switch {
		case err == nil:
			return s.to.end(s.consumers)
		case s.to.err != nil:
			return s.to.err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case isFinal(err), time.Since(advanced) > max(minPatience, advanced.Sub(began)):
			return fmt.Errorf("source: %w", err)
		case !isRetry || s.to.seq > before:
			s.log.Warn("the fill's reading was interrupted, and will go on from where it was", "sequence", s.to.seq, "error", err)
		}
		if err := backoff.Sleep(ctx, retryPause); err != nil {
			return context.Cause(ctx)
		}
	}
}

func isFinal(err error) bool {
	return errors.Is(err, errSourceChanged) || errors.Is(err, natsconn.ErrDenied) || errors.Is(err, connector.ErrLogin) || jsapi.Is(err, jsapi.StreamNotFound)
}

func (s *source) try(ctx context.Context, isRetry bool) error {
	if isRetry {
		if err := s.rejoin(ctx); err != nil {
			return err
		}
	}
	if err := s.readOrigins(ctx); err != nil {
		return err
	}
	if !s.hasMessages {
		if err := s.readMessages(ctx); err != nil {
			return err
		}
		s.hasMessages = true
	}
	return s.completeConsumers(ctx)
}

// readOrigins comes before the last sequence is chosen, so that no place in an origin is past the messages.
func (s *source) readOrigins(ctx context.Context) error {
	if s.to.origins != nil || len(s.info.Config.Sources) == 0 {
		return nil
	}
	origins, err := readOrigins(ctx, s.stream, s.info.State.LastSeq)
	if err == nil {
		err = s.rejoin(ctx)
	}
	if err == nil {
		s.to.origins = origins
	}
	return err
}

func (s *source) readMessages(ctx context.Context) error {
	if !s.prefersSnapshot() {
		return s.scan(ctx)
	}
	if s.ahead > 2*snapshot.MaxWindow && isFasterByScan(ctx, s.stream, s.info) {
		s.vainSnapshots = maxVainSnapshots
		if !s.hasConsumers && s.info.State.Consumers > 0 && hasArchive(s.info) {
			s.consumers, _ = readConsumers(ctx, s.stream, s.info) // they are listed otherwise
		}
		return s.scan(ctx)
	}
	before := s.to.seq
	err := s.readSnapshot(ctx)
	s.vainSnapshots++
	if s.to.seq > before {
		s.vainSnapshots = 0
	}
	if s.to.err == nil && isRefusal(err) {
		s.log.Warn("filling without a snapshot, which is slower and not compressed", "reason", err)
		s.vainSnapshots = maxVainSnapshots
		return s.scan(ctx)
	}
	s.window = max(s.window/2, min(s.window, fairWindow)) // a server drops a client whose link is too thin for the window
	return err
}

func (s *source) prefersSnapshot() bool {
	if s.vainSnapshots >= maxVainSnapshots || !canSnapshot(s.stream, s.info) {
		return false
	}
	isQueue := s.info.Config.Retention != js.LimitsPolicy // whose scan is far slower
	return isQueue || s.to.count <= s.info.State.Msgs/rereadShare
}

// rejoin connects again if need be, and makes sure that the stream still has the history that has been read.
func (s *source) rejoin(ctx context.Context) error {
	if s.stream.Conn.Err() != nil {
		conn, err := s.stream.Conn.Renew(ctx)
		if err != nil {
			return err
		}
		s.close()
		s.renewed, s.stream.Conn = conn, conn
	}
	now, err := s.stream.Info(ctx)
	if err != nil {
		return err
	}
	isSame := now.Created.Equal(s.info.Created)
	if s.to.seq > 0 {
		// A message is the better witness: the servers of a cluster may differ on the time of creation.
		latest, err := s.stream.Get(ctx, s.to.seq)
		if err != nil {
			return err
		}
		if latest != nil {
			isSame = latest.Time.UnixNano() == s.to.time
		}
	}
	if !isSame || now.State.LastSeq < max(s.info.State.LastSeq, s.to.last) {
		return errSourceChanged
	}
	s.info = now
	return nil
}

// begin starts the transfer, unless an earlier try has.
func (s *source) begin(ctx context.Context, held extent) error {
	if held.LastSeq < max(s.info.State.LastSeq, s.to.last) {
		return errors.New("the stream has fewer messages than it had") // rejoin tells whether that lasts
	}
	if s.to.hasBegun {
		return nil
	}
	if s.to.encoder.wantsConsumersFirst() {
		if err := s.completeConsumers(ctx); err != nil {
			return err
		}
	}
	return s.to.begin(held, s.consumers)
}

func (s *source) completeConsumers(ctx context.Context) error {
	if s.hasConsumers || s.info.State.Consumers == 0 {
		return nil
	}
	all, err := addListed(ctx, s.stream, s.consumers)
	if err == nil {
		s.consumers, s.hasConsumers = all, true
	}
	return err
}

// scan reads the rest through a consumer or, since one could take messages off a queue, by gets.
func (s *source) scan(ctx context.Context) error {
	if err := s.begin(ctx, extentOf(&s.info.State)); err != nil {
		return err
	}
	var m message
	add := func(read *connector.Message) error {
		m = message{read.Position.Seq, read.Time.UnixNano(), append(m.subject[:0], read.Subject...), read.RawHeader, read.Data}
		return s.to.add(ctx, &m)
	}
	rest := connector.Range{From: max(s.to.seq+1, s.info.State.FirstSeq)}
	if s.info.Config.Retention == js.LimitsPolicy && rest.From < s.to.last {
		feed, err := s.openFeed(ctx, rest)
		if err == nil {
			return feed.Each(ctx, s.to.last, add)
		}
		if !jsapi.Is(err, jsapi.TooManyConsumers) && !errors.Is(err, natsconn.ErrDenied) {
			return err
		}
	}
	return streamread.Scan(ctx, s.stream, js.WorkQueuePolicy, rest, s.to.last, add)
}

func (s *source) openFeed(ctx context.Context, rest connector.Range) (*streamread.Feed, error) {
	roundTrip, err := s.stream.Conn.RTT()
	if err != nil {
		return nil, err
	}
	ahead, reuse := s.ahead*2/3, 0 // the rest is for the garbage that small messages leave
	if averageSize(&s.info.State) >= largeMessage {
		ahead, reuse = s.ahead*15/16, s.ahead // the rest is for the messages that are being encoded
	}
	return streamread.NewFeed(ctx, s.stream, rest, streamread.Options{
		Ahead: func(bool) (int, bool) { return ahead, true }, RoundTrip: roundTrip, Reuse: reuse,
		Heartbeat: 100 * time.Millisecond, // which alone shows the end, if the last message has been deleted
	})
}
