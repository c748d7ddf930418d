package sim

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/streamreplicator/sr/connector"
)

// The ways in which a history fails.
var (
	ErrRepeat    = errors.New("a message was stored again")
	ErrGap       = errors.New("a message was stored before an earlier one")
	ErrMisplaced = errors.New("a replica has another message under this sequence")
	ErrLoss      = errors.New("a message was let go that the target has not stored")
	ErrStuck     = errors.New("the flow does not finish")
	ErrNeedless  = errors.New("an attempt failed with no cause")
)

// audit checks the invariants. It knows a message by the source sequence that its body starts with.
type audit struct {
	// originals are the messages for the flow, in order. The first copied of them are on the target.
	originals []uint64
	copied    int
	stored    map[uint64]bool
	// afterHole says that the target has left a message out of a batch. What follows it is then out of order, and repeated.
	afterHole bool
	// bareRepeated says that a bare copy was stored twice, as docs/guarantees.md allows. What follows it may then be too.
	bareRepeated bool
	fault        error
}

// payload is the body of the source's message seq.
func payload(seq uint64, size int) []byte {
	body := make([]byte, max(size, 8))
	binary.BigEndian.PutUint64(body, seq)
	return body
}

// originalOf gives 0 for another writer's message.
func originalOf(body []byte) uint64 {
	if len(body) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(body)
}

func (a *audit) missing() int { return len(a.originals) - a.copied }

func (a *audit) published(seq uint64) {
	if a.stored == nil {
		a.stored = map[uint64]bool{}
	}
	a.originals = append(a.originals, seq)
}

// copyStored checks that the target's copies are a prefix of the source, once each.
func (a *audit) copyStored(m *connector.Message) {
	seq := originalOf(m.Data)
	hasNoRoomForFence := len(m.Data) > sizeLimit/2
	switch {
	case a.missing() > 0 && seq == a.originals[a.copied]:
		a.copied++
	case a.afterHole:
	case !a.stored[seq]:
		a.fail(ErrGap, seq)
	case hasNoRoomForFence:
		a.bareRepeated = true
	case !a.bareRepeated:
		a.fail(ErrRepeat, seq)
	}
	a.stored[seq] = true
}

// acknowledged checks a message that is confirmed to the pipeline, or leaves a queue.
func (a *audit) acknowledged(seq uint64) {
	if !a.stored[seq] {
		a.fail(ErrLoss, seq)
	}
}

func (a *audit) fail(kind error, seq uint64) {
	if a.fault == nil {
		a.fault = fmt.Errorf("%w: source sequence %d", kind, seq)
	}
}
