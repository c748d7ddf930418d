package resume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// A flow keeps source order, so it does not go back for the older messages that a wider filter selects. It records that there are some.

// SkippedRemedy says how to get them.
const SkippedRemedy = "if you need them, and the source still has all that the target needs, delete the target stream: the flow then fills it again"

// FindSkipped looks below c's floor for messages that filter selects and none of the former filters did. It gives the zero value if there are none.
func FindSkipped(ctx context.Context, source connector.Stream, c checkpoint.Checkpoint, former []string, filter string) (checkpoint.Skipped, error) {
	const maxLookups = 64
	wasSelected := func(pattern string) bool {
		return slices.ContainsFunc(former, func(old string) bool { return subjects.Covers(old, pattern) })
	}
	filter = cmp.Or(filter, ">")
	if c.Floor < c.First || wasSelected(filter) {
		return checkpoint.Skipped{}, nil
	}
	var added []string
	err := source.Subjects(ctx, filter, func(subject string) {
		if len(added) <= maxLookups && !wasSelected(subject) {
			added = append(added, subject)
		}
	})
	if err != nil {
		return checkpoint.Skipped{}, err
	}
	if len(added) > maxLookups {
		return scanForSkipped(ctx, source, c, filter, wasSelected)
	}
	slices.Sort(added)
	for _, subject := range added {
		c.Skipped = checkpoint.Skipped{Subject: subject, Through: c.Floor}
		if why, err := StillSkipped(ctx, source, c, filter); why != "" || err != nil {
			return c.Skipped, err
		}
	}
	return checkpoint.Skipped{}, nil
}

// scanForSkipped reads headers up to the first such message.
func scanForSkipped(ctx context.Context, source connector.Stream, c checkpoint.Checkpoint, filter string, wasSelected func(string) bool) (found checkpoint.Skipped, err error) {
	errFound := errors.New("found")
	err = source.Scan(ctx, connector.Range{Filter: filter, From: c.First, HeadersOnly: true}, c.Floor, func(m *connector.Message) error {
		if wasSelected(m.Subject) {
			return nil
		}
		found = checkpoint.Skipped{Subject: strings.Clone(m.Subject), Through: c.Floor}
		return errFound
	})
	if errors.Is(err, errFound) {
		return found, nil
	}
	return found, err
}

// StillSkipped describes what c has recorded as skipped, or gives "" if the source no longer has it or filter no longer selects it.
func StillSkipped(ctx context.Context, source connector.Stream, c checkpoint.Checkpoint, filter string) (string, error) {
	skipped := c.Skipped
	if skipped.Through == 0 || !subjects.Match(cmp.Or(filter, ">"), skipped.Subject) {
		return "", nil
	}
	m, err := source.Next(ctx, skipped.Subject, c.First)
	if m == nil || m.Position.Seq > skipped.Through {
		return "", err
	}
	return fmt.Sprintf("filter_subject was widened after source sequence %d, and the flow does not go back for older messages on the added subjects, such as %s",
		skipped.Through, skipped.Subject), nil
}
