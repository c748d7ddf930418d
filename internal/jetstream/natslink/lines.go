package natslink

import (
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// ShortSubject fits any server's max_control_line, whose default was once 1,024 bytes.
const ShortSubject = 800

// LineGate stops a message whose subject is too long for the server, which would hang up on it.
type LineGate struct {
	conn      *natsconn.Conn
	inboxSize int
	// prefix goes before each subject.
	prefix   string
	plainRef int
	// limit is 0 until a long subject has come.
	limit int
}

// Lines gives the gate for subjects that are published with a prefix, which may be "".
// plainRef is the most that a publish outside a batch adds to its reply subject.
func (l *Link) Lines(prefix string, plainRef int) *LineGate {
	return &LineGate{conn: l.conn, inboxSize: len(l.inbox), prefix: prefix, plainRef: plainRef}
}

func (g *LineGate) fits(m *connector.Message, refSize int) bool {
	if len(g.prefix)+len(m.Subject) <= ShortSubject {
		return true
	}
	return provenance.FitsLine(len(g.conn.Sent(g.prefix+m.Subject)), g.inboxSize+refSize, driver.MaxSize(m), g.limit)
}

// Stops implements [driver.Gate].
func (g *LineGate) Stops(m *connector.Message) bool { return !g.fits(m, g.plainRef) }

// IsSolo reports whether m's subject leaves no room for a batch's reply subject.
func (g *LineGate) IsSolo(m *connector.Message) bool { return !g.fits(m, ingest.MaxBatchRef) }

// Clear implements [driver.Gate].
func (g *LineGate) Clear(ctx context.Context, m *connector.Message) (skip bool, err error) {
	if g.limit, err = g.conn.LineLimit(ctx); err != nil || !g.Stops(m) {
		return false, err
	}
	return false, &driver.Refusal{Err: fmt.Errorf(
		"its subject takes %d bytes, which leaves no room for a reply subject in the target's max_control_line of %d", len(m.Subject), g.limit)}
}
