package jetstream

import (
	"cmp"
	"encoding/json"
	"fmt"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

const (
	// bookmarkKey is where in the durable's metadata the bookmark is kept.
	bookmarkKey     = "sr.bookmark"
	bookmarkVersion = 1
)

// point is a message of the source. Its time tells it from another that got
// the same sequence after the source was recreated or restored.
type point struct {
	Seq    uint64 `json:"seq"`
	Millis int64  `json:"ms,omitempty"`
	// Part is set while only the parts up to it, of a message that was split, are copied.
	Part uint16 `json:"part,omitempty"`
}

func pointOf(m *connector.Message) point {
	return pointAt(provenance.Stamp{Seq: m.Position.Seq, Millis: m.Time.UnixMilli(), Part: m.Part, Parts: m.Parts})
}

func pointAt(stamp provenance.Stamp) point {
	p := point{Seq: stamp.Seq, Millis: stamp.Millis}
	if stamp.Part < stamp.Parts {
		p.Part = stamp.Part
	}
	return p
}

// whole is the last sequence that is copied in full.
func (p point) whole() uint64 {
	if p.Part > 0 {
		return p.Seq - 1
	}
	return p.Seq
}

func (p point) compare(q point) int {
	return cmp.Or(cmp.Compare(p.whole(), q.whole()), cmp.Compare(p.Part, q.Part))
}

// bookmark is what a flow remembers on its source. It is stored data.
type bookmark struct {
	Version int `json:"v"`
	// Source is the life of the stream that the sequences below belong to.
	Source string `json:"source"`
	// Epoch changes whenever Floor may have gone back, so that a higher floor from before is not believed.
	Epoch string `json:"epoch,omitempty"`
	// First is where the flow first started. A refill never goes before it.
	First uint64 `json:"first"`
	// Floor is the sequence up to which all is dealt with, and Last the last message at or below it.
	Floor uint64 `json:"floor"`
	Last  point  `json:"last"`
	// QuietFrom, unless it is 0, starts a stretch up to Floor that had no message for the flow.
	QuietFrom uint64 `json:"quiet_from,omitempty"`
	// Guessed says that First and Floor come from the settings alone, since the
	// target has yet to be asked whether this is really the first start.
	Guessed bool   `json:"guessed,omitempty"`
	Anchor  anchor `json:"anchor,omitzero"`
	// Reaches lists the ids of streams that other flows carry the target's messages on to; see reach.go.
	Reaches string `json:"reaches,omitempty"`

	// unanchoredFrom, unless it is 0, is the first sequence that only the durable has passed, so that Anchor says nothing of it.
	unanchoredFrom uint64
}

// anchor bounds the search for the last copy: whatever came after Copied in
// the source is, if it was copied at all, above After in the target.
type anchor struct {
	Target string `json:"target"`
	After  uint64 `json:"after"`
	Copied point  `json:"copied"`
	// Source and Cover are the stream id in the copies above After, and a pattern of their subjects.
	Source string `json:"source"`
	Cover  string `json:"cover"`
	// Rule is the [writer.rule] that those copies follow. Messages up to Passed may have been passed over under another.
	Rule   string `json:"rule,omitempty"`
	Passed uint64 `json:"passed,omitempty"`
	// Limit is the most that a copy could take when one was last confirmed. It may have been raised since.
	Limit int `json:"limit,omitempty"`
	// Batch is the last batch known to have stored a copy, and Subject one of its subjects.
	Batch   string `json:"batch,omitempty"`
	Subject string `json:"subject,omitempty"`
}

// done is the source sequence after which the copies follow Rule.
func (a anchor) done() uint64 { return max(a.Copied.Seq, a.Passed) }

// bookmarkOf reads a durable's bookmark. The old tool's durable has none.
func bookmarkOf(durable *js.ConsumerInfo) (*bookmark, error) {
	if durable == nil || durable.Config.Metadata[bookmarkKey] == "" {
		return nil, nil
	}
	var mark bookmark
	err := json.Unmarshal([]byte(durable.Config.Metadata[bookmarkKey]), &mark)
	switch {
	case mark.Version > bookmarkVersion:
		return nil, fmt.Errorf("consumer %s has a bookmark of version %d, and this release reads version %d; upgrade sr", durable.Name, mark.Version, bookmarkVersion)
	case err != nil || mark.Source == "" || mark.First == 0:
		return nil, fmt.Errorf("the metadata %s of consumer %s is damaged; remove it to go on from the target's last copy", bookmarkKey, durable.Name)
	}
	return &mark, nil
}

// pass moves the floor to m. newest is the last message that was read, or else where reading began.
func (b *bookmark) pass(m *connector.Message, newest point) {
	switch seq := m.Position.Seq; {
	case m.Kind != connector.Marker:
		b.Last, b.QuietFrom = point{Seq: seq, Millis: m.Time.UnixMilli()}, 0
	case newest.Seq > seq: // it is not known where the messages before m ended
		b.QuietFrom = 0
	case newest.Seq > b.Floor:
		b.Last, b.QuietFrom = newest, newest.Seq+1
	case b.QuietFrom == 0:
		b.QuietFrom = b.Floor + 1
	}
	b.Floor, b.Guessed = m.Position.Seq, false
}

func (b bookmark) String() string {
	b.Version = bookmarkVersion
	text, _ := json.Marshal(b) // cannot fail on these types
	return string(text)
}
