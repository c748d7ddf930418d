package provenance

import (
	"errors"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// Encoder turns messages into copies, one at a time, in a buffer that it reuses.
type Encoder struct {
	Headers HeaderRules
	Body    BodyRules
	// SizeLimit is the most that header and body may take together.
	SizeLimit int

	// block is the copy's header without its last line end, and body is its body.
	block, body []byte
}

// Begin starts m's copy, with the lines that describe appends to say where it came from.
// The copy is bare if it has no room for those. An error means that the target can never take m.
func (e *Encoder) Begin(m *connector.Message, describe func(block []byte) []byte) (bare bool, err error) {
	original := m.RawHeader
	if original == nil {
		original = header.Encode(m.Header)
	}
	if len(original) > 0 && !header.Framed(original) {
		return false, errors.New("its header block does not start with NATS/1.0 and end with an empty line, so nothing can be added to it")
	}
	e.body = e.Body.Translate(m.Subject, m.Data)
	e.block = e.Headers.appendTranslated(e.block[:0], original, true)
	translated := len(e.block)
	e.block = describe(e.block)
	if e.fits() {
		return false, nil
	}

	e.block = e.block[:translated]
	if !e.fits() {
		e.block = e.Headers.appendTranslated(e.block[:0], original, false)
	}
	if !e.fits() {
		return true, fmt.Errorf("it takes %d bytes, and the target's max_payload or max_msg_size allows %d", e.Size(), e.SizeLimit)
	}
	return true, nil
}

// Has reports whether the copy has a header.
func (e *Encoder) Has(name string) bool { return len(header.Last(e.block, name)) > 0 }

// Add gives the copy one more header, whose value has no line break, if it has room for that.
func (e *Encoder) Add(name string, value []byte) bool {
	if header.LineSize(name, len(value)) > e.Spare() {
		return false
	}
	e.block = append(append(e.block, name...), ": "...)
	e.block = append(append(e.block, value...), header.End...)
	return true
}

// Spare is how many bytes of header lines can still be added.
func (e *Encoder) Spare() int {
	return Spare(len(e.block)+len(header.End), len(e.body), e.SizeLimit)
}

// Size is what the copy takes so far.
func (e *Encoder) Size() int { return e.headerSize() + len(e.body) }

// Finish gives the copy, which is valid until the next call of Begin.
func (e *Encoder) Finish() (block, body []byte) {
	if e.headerSize() == 0 {
		return nil, e.body
	}
	e.block = append(e.block, header.End...)
	return e.block, e.body
}

// headerSize is 0 for a block with nothing in it, which is not sent.
func (e *Encoder) headerSize() int {
	if string(e.block) == header.Start {
		return 0
	}
	return len(e.block) + len(header.End)
}

func (e *Encoder) fits() bool { return Spare(e.headerSize(), len(e.body), e.SizeLimit) >= 0 }
