package couchbase

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/couchbase/gocbcore/v10"
	"golang.org/x/sync/semaphore"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/wake"
)

// errComplete is the end of a stream that has sent all that it was asked for.
var errComplete = errors.New("the stream is complete")

// budget bounds the events that all of a reader's streams hold.
type budget struct {
	*semaphore.Weighted
	limit int64
}

// stream gathers what one stream request brings.
//
// The client calls it from a goroutine for each node, and acknowledges a message
// when the call returns. So waiting for the budget holds the node by flow
// control. Noops are answered by another goroutine.
type stream struct {
	// attempt ends the waiting.
	attempt context.Context //nolint:containedctx // the client's callbacks take none
	budget  budget
	// collections has the names of those that were asked for, by id.
	collections map[uint32]string
	ready       wake.Signal
	// uuid names the vBucket's history. It is set before the stream is in [reader.streams].
	uuid uint64

	mu sync.Mutex
	// received is the sequence number of the last event, or that of the request.
	received uint64
	snapshot gocbcore.DcpSnapshotMarker
	events   []event
	// ended is why no more will come. Later events are dropped.
	ended error
}

var _ gocbcore.StreamObserver = (*stream)(nil)

// take waits for events, which the caller has to release. After the last it returns why the stream ended.
func (s *stream) take(ctx context.Context) ([]event, error) {
	for {
		s.mu.Lock()
		events, ended := s.events, s.ended
		if len(events) > 0 {
			s.events = nil
		}
		s.mu.Unlock()
		if len(events) > 0 {
			return events, nil
		} else if ended != nil {
			return nil, ended
		}
		select {
		case <-s.ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// release ends the use of what take returned.
func (s *stream) release(events []event) {
	const mostKept = 32 // for each of a thousand streams
	s.budget.release(events)
	clear(events)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.events == nil && cap(events) <= mostKept {
		s.events = events[:0]
	}
}

// abandon drops what the stream holds, and all that it may yet bring.
func (s *stream) abandon() {
	s.end(io.ErrClosedPipe)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.budget.release(s.events)
	s.events = nil
}

func (b budget) release(events []event) {
	var weight int64
	for i := range events {
		weight += events[i].weight
	}
	b.Release(weight)
}

func (s *stream) end(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended == nil {
		s.ended = why
	}
	s.ready.Raise()
}

func (s *stream) add(e event, datatype uint8, value []byte) {
	// One that is larger than the budget takes all of it.
	e.weight = min(int64(connector.Overhead+bodySize(datatype, value)), s.budget.limit)
	if s.budget.Acquire(s.attempt, e.weight) != nil {
		s.end(s.attempt.Err())
		return
	}
	var err error
	if isBookkeeping(e.key) {
		e.key = ""
	} else if e.body, err = bodyOf(datatype, value); err != nil {
		s.end(fmt.Errorf("document %.200q: %w", e.key, err))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil {
		s.budget.Release(e.weight)
		return
	}
	e.snapshotStart, e.snapshotEnd = min(s.snapshot.StartSeqNo, e.seqno), max(s.snapshot.EndSeqNo, e.seqno)
	s.push(e)
}

func (s *stream) push(e event) {
	s.events, s.received = append(s.events, e), e.seqno
	s.ready.Raise()
}

// skip goes on to end, if the stream has brought the last change before that.
func (s *stream) skip(lastChange, end uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended == nil && lastChange <= s.received && s.received < end {
		s.push(event{seqno: end, snapshotStart: end, snapshotEnd: end})
	}
}

func (s *stream) pass(seqno uint64) { s.add(event{seqno: seqno}, 0, nil) }

// The methods below implement [gocbcore.StreamObserver].

func (s *stream) SnapshotMarker(m gocbcore.DcpSnapshotMarker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snapshot = m
}

func (s *stream) Mutation(m gocbcore.DcpMutation) {
	s.add(event{seqno: m.SeqNo, key: string(m.Key), collection: m.CollectionID, cas: m.Cas}, m.Datatype, m.Value)
}

func (s *stream) Deletion(d gocbcore.DcpDeletion) {
	s.add(event{seqno: d.SeqNo, key: string(d.Key), collection: d.CollectionID, cas: d.Cas, op: connector.Delete}, 0, nil)
}

func (s *stream) Expiration(e gocbcore.DcpExpiration) {
	s.Deletion(gocbcore.DcpDeletion{SeqNo: e.SeqNo, Key: e.Key, CollectionID: e.CollectionID, Cas: e.Cas})
}

func (s *stream) End(_ gocbcore.DcpStreamEnd, err error) {
	if err == nil {
		err = errComplete
	}
	s.end(explain(err))
}

func (s *stream) DeleteCollection(d gocbcore.DcpCollectionDeletion) {
	s.lose(d.CollectionID, d.SeqNo)
}

func (s *stream) FlushCollection(f gocbcore.DcpCollectionFlush) { s.lose(f.CollectionID, f.SeqNo) }

func (s *stream) lose(collection uint32, seqno uint64) {
	name, read := s.collections[collection]
	if !read {
		s.pass(seqno)
		return
	}
	s.end(fmt.Errorf("%w: collection %s has been dropped, and the target still has its documents; remove it from collections", connector.ErrFatal, name))
}

func (s *stream) SeqNoAdvanced(a gocbcore.DcpSeqNoAdvanced)             { s.pass(a.SeqNo) }
func (s *stream) CreateCollection(c gocbcore.DcpCollectionCreation)     { s.pass(c.SeqNo) }
func (s *stream) ModifyCollection(c gocbcore.DcpCollectionModification) { s.pass(c.SeqNo) }
func (s *stream) CreateScope(c gocbcore.DcpScopeCreation)               { s.pass(c.SeqNo) }
func (s *stream) DeleteScope(d gocbcore.DcpScopeDeletion)               { s.pass(d.SeqNo) }

// OSOSnapshot is sent only to a client that has asked for events out of order.
func (s *stream) OSOSnapshot(gocbcore.DcpOSOSnapshot) {
	s.end(errors.New("the server began to send events out of order"))
}
