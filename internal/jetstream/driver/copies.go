package driver

import (
	"math"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/header"
)

const (
	// maxIDSize bounds the line with the stable id of a stream's message.
	maxIDSize = 96
	// ampleRoom is more than all the headers that are ever added take.
	ampleRoom = 4 << 10
)

// Copies turns messages into what is published.
type Copies struct {
	Encoder provenance.Encoder
	// Names and SourceID say where a stream's message came from.
	Names    provenance.Names
	SourceID string
	// ChangeID is set instead for a source that is not a stream. It gives a change's Nats-Msg-Id.
	ChangeID func(*connector.Message) string
	// EveryID gives each copy of a stream's message its stable id.
	EveryID bool
	// Unseen is the name of a target that cannot be read, or else "". Its limit on size is learned from its refusals.
	Unseen string

	// marksChanges gives each change the header by which a [ChangeFence] knows its writer.
	marksChanges bool
	round        uint64
	// previous is the source sequence of the last confirmed copy, if that has provenance headers.
	previous uint64
	scratch  []byte
}

// MaxSize is more than any copy of m takes. Renaming at most triples a header's line.
func MaxSize(m *connector.Message) int { return 3*(m.Size()-len(m.Data)) + ampleRoom + len(m.Data) }

// describe tells the machine about m's copy. An error means that the target can never take it.
func (c *Copies) describe(m *connector.Message) (ingest.Item, error) {
	item := ingest.Item{Seq: m.Position.Seq, Part: m.Part, Size: int32(min(m.Size(), math.MaxInt32))}
	if c.ChangeID != nil {
		item.Seq, item.Part = m.Ticket, 0
	}
	roomy := provenance.Spare(MaxSize(m)-len(m.Data), len(m.Data), c.Encoder.SizeLimit) >= 0
	plain := len(m.RawHeader) == 0 && len(m.Header) == 0 || header.Framed(m.RawHeader) && !c.Encoder.Headers.KeepMsgID
	if c.isOpaque(m) {
		return item, nil
	}
	if roomy && plain && c.ChangeID == nil {
		item.Spare, item.HasID = ampleRoom/2, c.EveryID
		return item, nil
	}

	const farthest = 1 // a previous copy that makes the headers as long as they can be
	var err error
	item.Bare, err = c.begin(m, false, noBatch, farthest)
	if c.EveryID {
		c.addID(m, 0)
	}
	item.Spare, item.HasID = int32(c.Encoder.Spare()), c.Encoder.Has(nats.MsgIdHdr)
	return item, err
}

// noBatch stands in for a batch's id.
const noBatch = "0000000"

func (c *Copies) begin(m *connector.Message, bare bool, batch string, previous uint64) (isBare bool, err error) {
	return c.Encoder.Begin(m, func(block []byte) []byte {
		switch {
		case bare, c.Encoder.Headers.Verbatim:
			return block
		case c.ChangeID != nil:
			return c.appendChange(block, m)
		}
		return c.Names.AppendHeaders(block, m, provenance.Sending{SourceID: c.SourceID, BatchID: batch, Previous: previous, Round: c.round})
	})
}

func (c *Copies) appendChange(block []byte, m *connector.Message) []byte {
	block = header.AppendLine(block, nats.MsgIdHdr, c.ChangeID(m))
	if m.Key != "" {
		block = header.AppendLine(block, provenance.KeyHeader, m.Key)
	}
	if m.Op == connector.Delete {
		block = header.AppendLine(block, provenance.OpHeader, "delete")
	}
	return block
}

// encode gives the copy of a message that describe has accepted. It is valid until the next call.
func (c *Copies) encode(m *connector.Message, bare bool, batch string, previous uint64, guard ingest.Guard) (block, body []byte) {
	hasNothingToEncode := c.Encoder.Headers.Verbatim && len(m.RawHeader) == 0 && guard == ingest.Guard{}
	if hasNothingToEncode || c.isOpaque(m) {
		return m.RawHeader, m.Data
	}
	keepID := c.Encoder.Headers.KeepMsgID
	c.Encoder.Headers.KeepMsgID = keepID && guard.Renamed == 0
	_, _ = c.begin(m, bare, batch, previous) // describe has shown that it fits
	c.Encoder.Headers.KeepMsgID = keepID

	if c.EveryID {
		c.addID(m, guard.Renamed)
	}
	if expected := guard.Precondition; expected.Header != "" {
		c.scratch = strconv.AppendUint(c.scratch[:0], expected.Seq, 10)
		c.Encoder.Add(expected.Header, c.scratch)
	}
	if guard.ID && !c.EveryID {
		c.addID(m, guard.Renamed)
	}
	if c.marksChanges && !bare {
		c.scratch = appendChangeMark(c.scratch[:0], batch, m)
		c.Encoder.Add(provenance.ChangeHeader, c.scratch)
	}
	if c.Unseen != "" {
		c.Encoder.Add(nats.ExpectedStreamHdr, []byte(c.Unseen))
	}
	return c.Encoder.Finish()
}

// addID gives the copy its stable id, unless it has an id already.
func (c *Copies) addID(m *connector.Message, renamed int) {
	if c.ChangeID != nil || c.Encoder.Headers.KeepMsgID && c.Encoder.Has(nats.MsgIdHdr) {
		return
	}
	c.scratch = c.Names.AppendMsgID(c.scratch[:0], c.SourceID, c.round, m)
	if renamed > 0 {
		c.scratch = strconv.AppendInt(append(c.scratch, '.'), int64(renamed), 10)
	}
	c.Encoder.Add(nats.MsgIdHdr, c.scratch)
}

// probe is the header of an [ingest.Probe] for m.
func (c *Copies) probe(m *connector.Message) []byte {
	id := header.Get(m.RawHeader, nats.MsgIdHdr)
	if m.RawHeader == nil {
		id = m.Header.Get(nats.MsgIdHdr)
	}
	switch {
	case c.ChangeID != nil:
		id = c.ChangeID(m)
	case id == "" || !c.Encoder.Headers.KeepMsgID:
		id = string(c.Names.AppendMsgID(nil, c.SourceID, c.round, m))
	}
	block := header.AppendLine([]byte(header.Start), nats.MsgIdHdr, id)
	block = header.AppendLine(block, ingest.OfStream, strconv.FormatUint(ingest.Impossible, 10))
	return append(block, header.End...)
}

// lowerLimit learns from a target that cannot be read that m's copy was too large. It reports whether that can be made smaller.
func (c *Copies) lowerLimit(m *connector.Message, bare bool) bool {
	if c.Unseen == "" {
		return false
	}
	block, body := c.encode(m, bare, noBatch, c.previous, ingest.Guard{ID: true})
	if len(block) > 0 {
		c.Encoder.SizeLimit = len(block) + len(body) - 1
	}
	return len(block) > 0
}
