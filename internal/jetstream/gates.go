package jetstream

import (
	"context"
	"fmt"
	"strings"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// subjectGate keeps a copy from going to another stream, or to the server's own API.
type subjectGate struct{ *ends }

func (g subjectGate) Stops(m *connector.Message) bool {
	info := g.stream.Info
	return !g.isPublishable(m.Subject) || info == nil && isServers(m.Subject) || info != nil && !plan.Listens(info.Config.Subjects, m.Subject)
}

// isPublishable takes a stream's own subject as it is, since a stream can store one with a wildcard in it.
func (g subjectGate) isPublishable(subject string) bool {
	return g.source != nil && g.mapping.Identity() && !g.opts.Remapped || subjects.Literal(subject)
}

func isServers(subject string) bool {
	return strings.HasPrefix(subject, "$JS.") || strings.HasPrefix(subject, "$SYS.")
}

func (g subjectGate) Clear(_ context.Context, m *connector.Message) (skip bool, err error) {
	switch {
	case !g.isPublishable(m.Subject):
		return false, &driver.Refusal{Err: fmt.Errorf("its subject is mapped to %q, which cannot be published to", m.Subject)}
	case g.stream.Info == nil:
		return false, &driver.Refusal{Err: fmt.Errorf("its subject %s is the server's own; set target_subject_prefix", m.Subject)}
	}
	g.unheard = m.Subject
	err = fmt.Errorf("stream %s listens on %v, not on %s", g.api.Name, g.stream.Info.Config.Subjects, m.Subject)
	if legacy := plan.LegacySubjects(g.origin.Subjects, g.mapping); legacy != nil {
		return false, fmt.Errorf("%w; Choria Stream Replicator joined two tokens and gave %v for these settings", err, legacy)
	}
	return false, err
}

// shortSubject fits any server's max_control_line, whose default was once 1,024 bytes.
const shortSubject = 800

// lineGate stops a message whose subject is too long for the server, which would hang up on it.
type lineGate struct {
	conn      *natsconn.Conn
	inboxSize int
	// limit is 0 until a long subject has come.
	limit int
}

func (g *lineGate) fits(m *connector.Message, refSize int) bool {
	if len(m.Subject) <= shortSubject {
		return true
	}
	return provenance.FitsLine(len(g.conn.Sent(m.Subject)), g.inboxSize+refSize, driver.MaxSize(m), g.limit)
}

func (g *lineGate) Stops(m *connector.Message) bool { return !g.fits(m, ingest.MaxPlainRef) }

func (g *lineGate) isSolo(m *connector.Message) bool { return !g.fits(m, ingest.MaxBatchRef) }

func (g *lineGate) Clear(ctx context.Context, m *connector.Message) (skip bool, err error) {
	if g.limit, err = g.conn.LineLimit(ctx); err != nil || !g.Stops(m) {
		return false, err
	}
	return false, &driver.Refusal{Err: fmt.Errorf(
		"its subject takes %d bytes, which leaves no room for a reply subject in the target's max_control_line of %d", len(m.Subject), g.limit)}
}
