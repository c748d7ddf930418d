// Package checkpoint is the position that a flow keeps on its source stream.
//
// It is the only state that a source and a target share. It is stored data:
// every later release reads it, so its JSON names never change.
package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
)

const (
	// Key is where in a consumer's metadata the checkpoint is kept.
	Key     = "sr.bookmark"
	version = 1
)

// Point is a message of the source. Its time tells it from another that got
// the same sequence after the source was recreated or restored.
type Point struct {
	Seq    uint64 `json:"seq"`
	Millis int64  `json:"ms,omitempty"`
	// Part is set while only the parts up to it, of a message that was split, are copied.
	Part uint16 `json:"part,omitempty"`
}

// Whole is the last sequence that is copied in full.
func (p Point) Whole() uint64 {
	if p.Part > 0 {
		return p.Seq - 1
	}
	return p.Seq
}

// Compare orders two points of one stream.
func (p Point) Compare(q Point) int {
	return cmp.Or(cmp.Compare(p.Whole(), q.Whole()), cmp.Compare(p.Part, q.Part))
}

// Checkpoint is how far a flow has come in its source.
type Checkpoint struct {
	Version int `json:"v"`
	// Owner is zero in a checkpoint of the first release.
	Owner Owner `json:"owner,omitzero"`
	// Source is the id of the stream that the sequences below belong to.
	Source string `json:"source"`
	// Formerly lists, with spaces between, ids that the same stream had before its creation time moved.
	Formerly string `json:"formerly,omitempty"`
	// Epoch changes whenever Floor may have gone back, so that a higher floor from before is not believed.
	Epoch string `json:"epoch,omitempty"`
	// First is where the flow first started. A refill never goes before it.
	First uint64 `json:"first"`
	// Floor is the sequence up to which all is dealt with, and Last is the last message at or below it.
	Floor uint64 `json:"floor"`
	Last  Point  `json:"last"`
	// QuietFrom, unless it is 0, starts a stretch up to Floor that had no message for the flow.
	QuietFrom uint64 `json:"quiet_from,omitempty"`
	// Guessed says that First and Floor come from the settings alone, since the
	// target has yet to be asked whether this is really the first start.
	Guessed   bool         `json:"guessed,omitempty"`
	Confirmed Confirmation `json:"anchor,omitzero"`
	// Unemptied is kept for a bucket, to tell a key that was removed by itself from one that went with all the others.
	Unemptied Unemptied `json:"unemptied,omitzero"`
	// Skipped is zero unless the filter was widened, and selects messages that the flow had passed.
	Skipped Skipped `json:"skipped,omitzero"`
	// Reaches lists the ids of the streams that other flows carry the target's messages on to.
	Reaches string `json:"reaches,omitempty"`
	// Made is the id of a target that sr created, and Followed is a digest of the source's settings when that target last followed them.
	Made     string `json:"made,omitempty"`
	Followed string `json:"followed,omitempty"`
	// Inbox is the flow's inbox prefix at the target, unless that is the default.
	Inbox string `json:"inbox,omitempty"`
	// Destinations are the indices or topics that have the messages from First to Floor.
	Destinations Destinations `json:"destinations,omitempty"`

	// UnrecordedFrom, unless it is 0, is the first sequence that only the durable consumer
	// has passed. The consumer is moved more often than the checkpoint is saved.
	UnrecordedFrom uint64 `json:"-"`
	// MadeBy is the site that made the consumer, which may have been renamed since. It is set only where no owner was recorded.
	MadeBy string `json:"-"`
}

// Unemptied says that no message from sequence From on had gone in a purge of the whole source, when that ended at To.
type Unemptied struct {
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
}

// See takes in the source's present first and last sequences. A purge since the last look would have taken everything up to To.
func (u *Unemptied) See(first, last uint64) {
	if first > u.To || last < u.To {
		u.From = first
	}
	u.To = last
}

// Skipped names one of the subjects whose messages up to sequence Through were not copied.
type Skipped struct {
	Subject string `json:"subject"`
	Through uint64 `json:"through"`
}

// Owner tells a flow from others of the same name.
type Owner struct {
	Site string `json:"site"`
	// Kind is the kind of its target, as a URL scheme.
	Kind string `json:"kind"`
}

// Confirmation is the last confirmed position. It bounds the search for the newest
// copy: whatever follows Copied in the source is, if it was copied at all, above After in the target.
type Confirmation struct {
	// Target is the target stream's id, Formerly its earlier ones, and Address a digest of its URL and name.
	Target   string `json:"target"`
	Formerly string `json:"formerly,omitempty"`
	Address  string `json:"address,omitempty"`

	After  uint64 `json:"after"`
	Copied Point  `json:"copied"`
	// Millis is a time on the target's clock by which every message up to After had been stored.
	Millis int64 `json:"ms,omitempty"`

	// Source and Cover are the stream id in the copies above After, and a pattern of their subjects.
	Source string `json:"source"`
	Cover  string `json:"cover"`
	// Rule stands for the filter and the mapping that those copies follow. It is empty if the flow may
	// pass over a message that it selects. Messages up to Passed may have been passed over under another rule.
	Rule   string `json:"rule,omitempty"`
	Passed uint64 `json:"passed,omitempty"`
	// Limit is the most that a copy could take when one was last confirmed. It may have been raised since.
	Limit int `json:"limit,omitempty"`

	// Batch is the last batch known to have stored a copy, and Subject is one of its subjects.
	Batch   string `json:"batch,omitempty"`
	Subject string `json:"subject,omitempty"`
	// Broken is a batch in which the target refused the message after Copied, and may have stored later ones.
	Broken string `json:"broken,omitempty"`
	// Round is part of each copy's Nats-Msg-Id. It changes when the flow goes back, since the target remembers the old ids.
	Round uint64 `json:"round,omitempty"`

	// Announces says that a copy with no room for provenance headers is sent only once its
	// source sequence has been saved in Bare. No other message is then taken for such a copy.
	Announces bool   `json:"announces,omitempty"`
	Bare      uint64 `json:"bare,omitempty"`

	// RestoredTo is the last sequence up to which the target holds the source's own messages, as after a restore of its backup.
	RestoredTo uint64 `json:"restored_to,omitempty"`
	// Unpurged is the target's last sequence when it was last seen not to have been purged.
	Unpurged uint64 `json:"unpurged,omitempty"`
	Refill   Refill `json:"refill,omitzero"`
}

// Refill describes a purged target that is being filled again.
type Refill struct {
	// Through is the last source sequence that had been copied before.
	Through uint64 `json:"through"`
	// Kept is the target's last sequence when the refill began. What it held then was written after the purge.
	Kept uint64 `json:"kept"`
}

// Done is the source sequence after which the copies follow Rule.
func (c Confirmation) Done() uint64 { return max(c.Copied.Seq, c.Passed) }

// Parse reads a stored checkpoint.
func Parse(text string) (Checkpoint, error) {
	var c Checkpoint
	err := json.Unmarshal([]byte(text), &c)
	switch {
	case c.Version > version:
		return Checkpoint{}, fmt.Errorf("it is of version %d, and this release reads version %d; upgrade sr", c.Version, version)
	case err != nil || c.Source == "" || c.First == 0:
		return Checkpoint{}, errors.New("it is damaged; remove it to go on from the target's last copy")
	}
	return c, nil
}

// String is the checkpoint as it is stored.
func (c Checkpoint) String() string {
	c.Version = version
	text, _ := json.Marshal(c) // cannot fail on these types
	return string(text)
}

// PassMessage moves the floor to a message.
func (c *Checkpoint) PassMessage(message Point) {
	c.Floor, c.Last, c.QuietFrom, c.Guessed = message.Seq, message, 0, false
}

// GoBack lowers the floor to seq, in a new epoch.
func (c *Checkpoint) GoBack(seq uint64, epoch string) {
	c.Floor, c.Last, c.Epoch = seq, Point{Seq: seq}, epoch
	c.QuietFrom, c.UnrecordedFrom = 0, 0
}

// PassQuiet moves the floor to seq, where the flow has no message. newest is the
// last message that was read, or else where reading began.
func (c *Checkpoint) PassQuiet(seq uint64, newest Point) {
	switch {
	case newest.Seq > seq: // it is not known where the messages before seq ended
		c.QuietFrom = 0
	case newest.Seq > c.Floor:
		c.Last, c.QuietFrom = newest, newest.Seq+1
	case c.QuietFrom == 0:
		c.QuietFrom = c.Floor + 1
	}
	c.Floor, c.Guessed = seq, false
}
