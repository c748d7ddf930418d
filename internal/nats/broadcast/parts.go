package broadcast

import (
	"fmt"

	"github.com/klauspost/compress/s2"
)

// maxState bounds a state, and all the parts that wait for the rest of theirs.
const maxState = 64 << 20

// State is what a sender sent, still compressed, so that one that nobody reads costs nothing.
type State []byte

// Bytes gives the state as it was sent.
func (s State) Bytes() ([]byte, error) {
	if size, err := s2.DecodedLen(s); err == nil && size > maxState {
		return nil, fmt.Errorf("it is larger than %d MiB", maxState>>20)
	}
	return s2.Decode(nil, s)
}

// assembler joins parts. NATS keeps one sender's messages in order, but may drop any.
type assembler struct {
	unfinished map[string]*partial
	held       int
}

type partial struct {
	round, next uint64
	data        []byte
}

// add takes a message, and gives the state that it completes. What is not a part is ignored.
func (a *assembler) add(header string, data []byte) (sender string, state State, whole bool) {
	var round, part, parts uint64
	if _, err := fmt.Sscan(header, &sender, &round, &part, &parts); err != nil {
		return "", nil, false
	}
	if a.unfinished == nil || a.held > maxState { // senders that died in mid-state have left too much
		a.unfinished, a.held = map[string]*partial{}, 0
	}
	p := a.unfinished[sender]
	if p != nil {
		delete(a.unfinished, sender)
		a.held -= len(p.data)
	}
	if part == 0 {
		p = &partial{round: round}
	}
	if p == nil || p.round != round || p.next != part {
		return "", nil, false
	}

	p.data = append(p.data, data...)
	p.next++
	if p.next >= parts {
		return sender, p.data, true
	}
	a.unfinished[sender] = p
	a.held += len(p.data)
	return "", nil, false
}
