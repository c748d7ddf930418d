package jetstream

import (
	"context"
	"fmt"
	"strings"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/driver"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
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
	isNew := g.unheard != m.Subject
	g.unheard = m.Subject
	if isNew && g.follows() {
		return false, connector.ErrReopen
	}
	err = fmt.Errorf("stream %s listens on %v, not on %s", g.api.Name, g.stream.Info.Config.Subjects, m.Subject)
	if legacy := plan.LegacySubjects(g.origin.Subjects, g.mapping); legacy != nil {
		return false, fmt.Errorf("%w; Choria Stream Replicator joined two tokens and gave %v for these settings", err, legacy)
	}
	return false, err
}
