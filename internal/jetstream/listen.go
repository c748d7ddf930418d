package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/streamread"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// This file works out which subjects a target that sr created must listen on.

// wantedSubjects maps all the subjects that the source stores, and those that the flow selects.
func (w *writer) wantedSubjects(ctx context.Context) (all, selected []string, err error) {
	stored := w.origin.Subjects
	if w.from != nil {
		if stored, err = w.from.storedSubjects(ctx); err != nil {
			return nil, nil, err
		}
	}
	for _, pattern := range stored {
		if both, ok := subjects.Intersect(pattern, cmp.Or(w.env.Flow.FilterSubject, ">")); ok {
			selected = append(selected, both)
		}
	}
	all, selected = w.mapping.Patterns(stored), w.mapping.Patterns(selected)
	if len(selected) == 0 {
		selected = all
	}
	return all, selected, nil
}

// storedSubjects are patterns for the messages in the source. They are not
// what it listens on, if it transforms subjects or takes messages from other streams.
func (r *reader) storedSubjects(ctx context.Context) ([]string, error) {
	cfg := &r.info.Config
	stored := slices.Clone(cfg.Subjects)
	if t := cfg.SubjectTransform; t != nil {
		stored = slices.DeleteFunc(stored, func(s string) bool { return subjects.Covers(cmp.Or(t.Source, ">"), s) })
		stored = append(stored, transformed(t.Destination))
	}
	unknown := false
	for _, source := range append(slices.Clone(cfg.Sources), cfg.Mirror) {
		if source != nil {
			patterns := r.subjectsOf(ctx, source)
			stored, unknown = append(stored, patterns...), unknown || len(patterns) == 0
		}
	}
	if filter := r.env.Flow.FilterSubject; unknown && r.filtered() && filter[0] != '*' {
		return append(stored, filter), nil
	}
	if unknown {
		roots := map[string]bool{}
		if err := streamread.Subjects(ctx, r.stream, ">", func(subject string) { roots[rootOf(subject)] = true }); err != nil {
			return nil, fmt.Errorf("listing the subjects of stream %s: %w", cfg.Name, err)
		}
		stored = append(stored, slices.Sorted(maps.Keys(roots))...)
	}
	if len(stored) == 0 {
		return nil, errors.New("its source has no subjects of its own, and no message yet to learn them from; waiting for one")
	}
	return stored, nil
}

// subjectsOf is what a mirror or a source brings in, or nothing if that cannot be seen from here.
func (r *reader) subjectsOf(ctx context.Context, source *js.StreamSource) (patterns []string) {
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
		info, err := jsapi.Stream{Conn: r.stream.Conn, Name: source.Name}.Info(ctx)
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

// listenForMore adds this flow's subjects to a stream that sr made for another
// site, or before the source had them. It leaves any other stream's alone.
func (w *writer) listenForMore(ctx context.Context) error {
	if w.info.Config.Metadata[createdKey] == "" || w.unheard == "" {
		return nil
	}
	_, selected, err := w.wantedSubjects(ctx)
	if err != nil {
		return err
	}
	// The source may hold messages on subjects that it has given up, and a mapping function may make any.
	if !overlap(selected, []string{w.unheard}) {
		selected = append(selected, rootOf(w.unheard))
	}
	has := w.info.Config.Subjects
	merged := subjects.Mapping{}.Patterns(append(slices.Clone(has), selected...))
	if !slices.ContainsFunc(merged, func(s string) bool { return !slices.Contains(has, s) }) {
		return nil
	}
	info, err := w.stream.SetSubjects(ctx, merged)
	if err == nil {
		w.info = info
		w.env.Logger.Info("added subjects to the target stream", "target_stream", w.stream.Name, "subjects", merged)
	}
	return err
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(x string) bool {
		return slices.ContainsFunc(b, func(y string) bool { return subjects.Overlap(x, y) })
	})
}
