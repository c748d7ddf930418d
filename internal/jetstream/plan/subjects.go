package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Mapping is what a flow does to subjects.
func Mapping(flow *config.Flow) subjects.Mapping {
	return subjects.NewMapping(flow.TargetSubjectPrefix, flow.TargetSubjectRemove, flow.Stream, flow.TargetStream)
}

// Subjects maps all the patterns that the source stores, and those that the flow selects.
func Subjects(stored []string, flow *config.Flow) (all, selected []string) {
	for _, pattern := range stored {
		if both, ok := subjects.Intersect(pattern, cmp.Or(flow.FilterSubject, ">")); ok {
			selected = append(selected, both)
		}
	}
	mapping := Mapping(flow)
	if len(selected) == 0 {
		selected = stored
	}
	return mapping.Patterns(stored), mapping.Patterns(selected)
}

// StoredSubjects are patterns for the messages in the source. They are not
// what it listens on, if it transforms subjects or takes messages from other streams.
// describe asks about another stream of the same account.
func StoredSubjects(ctx context.Context, stream connector.Stream, filter string, describe func(name string) (*js.StreamInfo, error)) ([]string, error) {
	cfg := &stream.Info.Config
	stored := ownSubjects(cfg)
	unknown := false
	for _, source := range append(slices.Clone(cfg.Sources), cfg.Mirror) {
		if source != nil {
			patterns := subjectsOf(source, describe)
			stored, unknown = append(stored, patterns...), unknown || len(patterns) == 0
		}
	}
	if unknown && filter != "" && filter != ">" && filter[0] != '*' {
		return append(stored, filter), nil
	}
	if unknown {
		roots := map[string]bool{}
		if err := stream.Subjects(ctx, ">", func(subject string) { roots[rootOf(subject)] = true }); err != nil {
			return nil, fmt.Errorf("listing the subjects of stream %s: %w", cfg.Name, err)
		}
		stored = append(stored, slices.Sorted(maps.Keys(roots))...)
	}
	if len(stored) == 0 {
		return nil, errors.New("its source has no subjects of its own, and no message yet to learn them from; waiting for one")
	}
	return stored, nil
}

// ownSubjects are patterns for what a stream stores of the messages that are published to it.
func ownSubjects(cfg *js.StreamConfig) []string {
	stored := slices.Clone(cfg.Subjects)
	if t := cfg.SubjectTransform; t != nil {
		stored = slices.DeleteFunc(stored, func(s string) bool { return subjects.Covers(cmp.Or(t.Source, ">"), s) })
		stored = append(stored, transformed(t.Destination))
	}
	return stored
}

// subjectsOf is what a mirror or a source brings in, or nothing if that cannot be seen from here.
func subjectsOf(source *js.StreamSource, describe func(string) (*js.StreamInfo, error)) (patterns []string) {
	for _, t := range source.SubjectTransforms {
		patterns = append(patterns, transformed(cmp.Or(t.Destination, t.Source, ">")))
	}
	if source.FilterSubject != "" {
		patterns = append(patterns, source.FilterSubject)
	}
	if len(patterns) > 0 && !slices.Contains(patterns, ">") {
		return patterns
	}
	if source.External == nil {
		info, err := describe(source.Name)
		if err == nil && info.Config.SubjectTransform == nil && len(info.Config.Sources) == 0 {
			return info.Config.Subjects
		}
	}
	return nil
}

// transformed is the pattern of what a subject transform's destination gives.
func transformed(destination string) string {
	tokens := strings.Split(destination, ".")
	for i, token := range tokens {
		function := strings.ToLower(token)
		switch {
		case strings.Contains(function, "{{") && (strings.Contains(function, "split") || strings.Contains(function, "slice")):
			return strings.Join(append(tokens[:i], ">"), ".") // any number of tokens
		case strings.Contains(token, "{{"), len(token) > 1 && token[0] == '$' && token[1] >= '0' && token[1] <= '9':
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}

// rootOf is a guess at the pattern that a subject was published under.
func rootOf(subject string) string {
	keep := 1
	if strings.HasPrefix(subject, "$") { // a bucket's name follows
		keep = 2
	}
	if tokens := strings.SplitN(subject, ".", keep+1); len(tokens) > keep {
		return strings.Join(tokens[:keep], ".") + ".>"
	}
	return subject
}

// Widen gives a stream's subjects with those that a flow selects, and with one that was not heard, if any. It gives nil if they would be no wider.
func Widen(has, selected []string, unheard string) []string {
	// The source may hold messages on subjects that it has given up, and a mapping function may make any.
	if unheard != "" && !Listens(selected, unheard) {
		selected = append(slices.Clone(selected), rootOf(unheard))
	}
	merged := subjects.Mapping{}.Patterns(slices.Concat(has, selected))
	if !slices.ContainsFunc(merged, func(s string) bool { return !slices.Contains(has, s) }) {
		return nil
	}
	return merged
}

// Listens reports whether any of the patterns matches subject.
func Listens(patterns []string, subject string) bool {
	for _, pattern := range patterns {
		if subjects.Match(pattern, subject) {
			return true
		}
	}
	return false
}

// SubjectIn is a literal subject that pattern matches.
func SubjectIn(pattern string) string {
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		if token == "*" || token == ">" {
			tokens[i] = "_"
		}
	}
	return strings.Join(tokens, ".")
}

// LegacySubjects are a source's patterns as Choria Stream Replicator mapped them, where that differs.
func LegacySubjects(patterns []string, mapping subjects.Mapping) (differing []string) {
	for _, pattern := range patterns {
		if legacy := mapping.Legacy(pattern); legacy != mapping.Apply(pattern) {
			differing = append(differing, legacy)
		}
	}
	return differing
}

// Overlap reports whether any subject matches a pattern of each list.
func Overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(x string) bool {
		return slices.ContainsFunc(b, func(y string) bool { return subjects.Overlap(x, y) })
	})
}
