package config

import (
	"slices"
	"strings"

	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Discovers reports whether Stream is a pattern, which stands for every stream that matches it.
func (f *Flow) Discovers() bool { return strings.Contains(f.Stream, "*") }

// Takes reports whether a stream's name matches Stream, and is not excluded.
func (f *Flow) Takes(stream string) bool {
	matches := func(pattern string) bool { return subjects.MatchName(pattern, stream) }
	return matches(f.Stream) && !slices.ContainsFunc(f.Exclude, matches)
}

// ForStream gives the flow that a validated flow with a pattern runs for one matching stream.
func (f *Flow) ForStream(stream string) Flow {
	flow := *f
	flow.Stream, flow.Exclude = stream, nil
	if flow.TargetSettings == nil {
		flow.TargetStream = stream
	}
	return flow
}
