package changes

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/handoff"
)

// change is a row, with the position that is reached once it is confirmed.
type change struct {
	row
	position position
	standing standing
}

// documents turns changes into messages, in order, and fetches what the feed left out.
type documents struct {
	*source
	queue   *handoff.Queue
	subject string
}

func newDocuments(s *source, queue *handoff.Queue) *documents {
	return &documents{source: s, queue: queue, subject: s.subject()}
}

// deliver queues each change as soon as it and those before it have their documents.
func (d *documents) deliver(ctx context.Context, changes []change) error {
	var wanted []*row
	for i := range changes {
		c := &changes[i]
		if string(c.Doc) == "null" {
			c.Doc = nil
		}
		if !c.isDocument() || c.Deleted {
			continue
		}
		var err error
		if c.standing, err = d.standingOf(ctx, &c.row); err != nil {
			return err
		}
		if c.Doc == nil && c.standing == inside {
			wanted = append(wanted, &c.row)
		}
	}
	queueThrough := func(last *row) error {
		for done := false; !done && len(changes) > 0; changes = changes[1:] {
			if err := d.queue.Put(ctx, d.message(&changes[0])); err != nil {
				return err
			}
			// The queue has the document now, so a batch of large ones is never held whole.
			changes[0].Doc, done = nil, &changes[0].row == last
		}
		return nil
	}
	if err := d.fetchAll(ctx, wanted, queueThrough); err != nil {
		return fmt.Errorf("fetch documents of %s: %w", d.path, err)
	}
	return queueThrough(nil)
}

func (d *documents) message(c *change) connector.Message {
	m := connector.Message{Time: time.Now(), Position: connector.Position{Token: c.position.token()}, Kind: connector.Marker}
	withheld := len(c.Removed) > 0 && (c.Doc == nil || isWithheld(c.Doc))
	removed := !c.Deleted && (c.standing == outside || withheld)
	switch {
	case !c.isDocument() || c.standing == overtaken:
		return m
	case c.Deleted && d.settings.IgnoreDelete || removed && d.settings.IgnoreRemove:
		return m
	case c.Deleted || removed:
		m.Op, m.Data = connector.Delete, tombstone(&c.row, removed)
	case c.Doc == nil:
		return m // it has gone since, and a later row says so
	default:
		m.Data = c.Doc
	}
	m.Kind, m.Subject, m.Collection, m.Key, m.ID = connector.Fresh, d.subject, d.collection, c.ID, messageID(&c.row, m.Op)
	return m
}

// tombstone is the same whether or not the feed carries documents.
func tombstone(r *row, removed bool) []byte {
	text, _ := json.Marshal(struct { //nolint:errchkjson // strings and booleans
		ID      string `json:"_id"`
		Rev     string `json:"_rev"`
		Deleted bool   `json:"_deleted,omitempty"`
		Removed bool   `json:"_removed,omitempty"`
	}{r.ID, r.Changes[0].Rev, !removed, removed})
	return text
}

// messageID is made from the id and the revisions, since a sequence may differ
// between two reads. A channel that is lost and granted again brings one revision
// several times, and the trigger tells those apart. It is a hash because an id may hold anything.
func messageID(r *row, op connector.Op) string {
	text := append(make([]byte, 0, 256), byte(op))
	for _, leaf := range r.Changes {
		text = append(append(text, leaf.Rev...), ' ')
	}
	text = append(text, r.Seq.trigger()...)
	sum := sha256.Sum256(append(append(text, 0), r.ID...))
	return hex.EncodeToString(sum[:12])
}
