package natstest

import (
	"bytes"
	"sync"
	"testing"
)

// markerSize is how much of a payload's end a trap looks for.
const markerSize = 16

// Trap holds up the first connection of a link on which a client publishes a certain body.
// A link has one trap set at a time; one that has sprung holds until it is released.
type Trap struct {
	link        *Link
	marker      []byte
	repliesOnly bool

	mu sync.Mutex
	// tails are the last bytes of each connection, since a marker may span two reads.
	tails  map[*circuit][]byte
	caught *circuit
}

// HoldAt holds a connection in both directions, just before the server would have all of a message with this body.
func (l *Link) HoldAt(body []byte) *Trap { return l.setTrap(body, false) }

// HoldRepliesAt lets a message with this body and all after it reach the server, and holds what the server says from then on.
func (l *Link) HoldRepliesAt(body []byte) *Trap { return l.setTrap(body, true) }

func (l *Link) setTrap(body []byte, repliesOnly bool) *Trap {
	marker := bytes.Clone(body[max(0, len(body)-markerSize):])
	trap := &Trap{link: l, marker: append(marker, "\r\n"...), repliesOnly: repliesOnly, tails: map[*circuit][]byte{}}
	l.trap.Store(trap)
	return trap
}

func (tr *Trap) inspect(c *circuit, data []byte) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.caught != nil {
		return
	}
	seen := append(tr.tails[c], data...)
	if !bytes.Contains(seen, tr.marker) {
		tr.tails[c] = seen[max(0, len(seen)-len(tr.marker)):]
		return
	}
	c.replies.shut()
	if !tr.repliesOnly {
		c.requests.shut()
	}
	tr.caught = c
	tr.link.trap.CompareAndSwap(tr, nil)
}

// Wait waits for the trap to spring. The other methods need it to have sprung.
func (tr *Trap) Wait(t testing.TB) {
	t.Helper()
	Eventually(t, Patience, "the message on the link", func() bool {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return tr.caught != nil
	})
}

// HangUp closes the client's side of the connection. What the client sent is still on its way.
func (tr *Trap) HangUp() { tr.caught.client.Close() }

// Release delivers what was held.
func (tr *Trap) Release() { tr.caught.release() }

// Drain releases a connection whose client has gone, and waits until the server has read it all and closed it.
func (tr *Trap) Drain(t testing.TB) {
	t.Helper()
	tr.Release()
	Eventually(t, Patience, "the held connection to empty", func() bool {
		tr.link.mu.Lock()
		defer tr.link.mu.Unlock()
		_, open := tr.link.circuits[tr.caught]
		return !open
	})
}
