package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jsapi"
	"github.com/streamreplicator/sr/internal/subjects"
)

const (
	// createdKey marks, in its metadata, a stream that sr made and may add subjects to.
	createdKey = "sr.created"
	// queueMaxAge bounds the copy of a queue, which no consumer empties.
	queueMaxAge = 7 * 24 * time.Hour
	// headerRoom is added to a limit on a message's size, and copyOverhead is about what a copy's headers take.
	headerRoom   = 1024
	copyOverhead = 128
)

// create makes the missing target.
func (w *writer) create(ctx context.Context) (*js.StreamInfo, error) {
	flow, source := &w.env.Flow, &js.StreamInfo{}
	if w.from != nil {
		source = w.from.info
	}
	cfg := translate(source, flow)
	all, selected, err := w.wantedSubjects(ctx)
	if err != nil {
		return nil, err
	}
	if w.stream.Conn.ConnectedClusterName() == "" && flow.TargetReplicas == 0 {
		cfg.Replicas = 1
	}

	// All of the source's subjects, for the sake of flows with other filters.
	for cfg.Subjects = all; ; {
		info, err := w.stream.Create(ctx, cfg)
		switch {
		case err == nil:
			w.env.Logger.Info("created the target stream", "target_stream", cfg.Name, "subjects", cfg.Subjects,
				"retention", cfg.Retention.String(), "replicas", cfg.Replicas, "max_age", cfg.MaxAge)
			return info, nil
		case jsapi.Is(err, jsapi.StreamExists): // another flow has just made it
			return w.stream.Info(ctx)
		case jsapi.Is(err, jsapi.NoReplicas, jsapi.NoPeers) && flow.TargetReplicas == 0 && cfg.Replicas > 1 && w.clusterIsSmaller(cfg.Replicas):
			cfg.Replicas--
		case jsapi.Is(err, jsapi.SubjectsOverlap) && !slices.Equal(cfg.Subjects, selected):
			cfg.Subjects = selected
		case jsapi.Is(err, jsapi.SubjectsOverlap) && w.besideSource(ctx) && overlap(selected, source.Config.Subjects):
			return nil, fmt.Errorf("%w: the flow would feed its own source: stream %s listens on %v in the same account; set target_subject_prefix",
				connector.ErrFatal, source.Config.Name, selected)
		default:
			return nil, fmt.Errorf("creating it with subjects %v: %w", cfg.Subjects, err)
		}
	}
}

// clusterIsSmaller tells a cluster that cannot hold so many replicas from one with a server down.
func (w *writer) clusterIsSmaller(replicas int) bool { return len(w.stream.Conn.Servers()) < replicas }

// translate turns a source's configuration into its copy's, subjects aside. It
// takes over only what describes the data. Whatever makes the server write,
// place or refuse messages by itself would do so a second time.
func translate(source *js.StreamInfo, flow *config.Flow) js.StreamConfig {
	from := &source.Config
	cfg := js.StreamConfig{
		Name: flow.TargetStream, Description: from.Description,
		Storage: from.Storage, Compression: from.Compression, Replicas: cmp.Or(flow.TargetReplicas, from.Replicas),
		MaxAge: from.MaxAge, MaxMsgs: from.MaxMsgs, MaxBytes: from.MaxBytes, MaxMsgsPerSubject: from.MaxMsgsPerSubject,
		Duplicates: from.Duplicates, DenyDelete: from.DenyDelete, DenyPurge: from.DenyPurge, AllowDirect: from.AllowDirect,
		AllowRollup: from.AllowRollup, AllowMsgTTL: from.AllowMsgTTL,
		Metadata: map[string]string{createdKey: "true"},
	}
	for key, value := range from.Metadata {
		if !strings.HasPrefix(key, "_nats.") {
			cfg.Metadata[key] = value
		}
	}
	if from.MaxMsgSize > 0 {
		cfg.MaxMsgSize = max(from.MaxMsgSize+headerRoom, from.MaxMsgSize) // unless that overflows
	}
	switch flow.TargetRetention {
	case "interest":
		cfg.Retention = js.InterestPolicy
	case "workqueue":
		cfg.Retention = js.WorkQueuePolicy
	}

	// A source that refuses messages rather than drop any must not have a copy that drops them.
	unqueued := from.Retention != js.LimitsPolicy && cfg.Retention == js.LimitsPolicy
	switch {
	case from.Discard == js.DiscardOld:
	case unqueued: // its limits were on the backlog, and the copy never drains
		cfg.MaxMsgs, cfg.MaxBytes, cfg.MaxMsgsPerSubject = -1, -1, -1
	case from.MaxBytes > 0:
		size := int64(256)
		if source.State.Msgs > 0 {
			size = int64(source.State.Bytes/source.State.Msgs) + 1
		}
		cfg.Discard, cfg.MaxBytes = js.DiscardNew, from.MaxBytes+from.MaxBytes/size*copyOverhead
	case sameKindOfBucket(flow), cfg.Retention != js.LimitsPolicy:
		cfg.Discard = js.DiscardNew
	}

	cfg.MaxAge, cfg.MaxBytes = cmp.Or(flow.TargetMaxAge, cfg.MaxAge), cmp.Or(int64(flow.TargetMaxBytes), cfg.MaxBytes)
	if unqueued && flow.TargetRetention == "" && cfg.MaxAge == 0 && cfg.MaxBytes <= 0 && cfg.MaxMsgs <= 0 {
		cfg.MaxAge = queueMaxAge
	}
	if cfg.MaxAge > 0 {
		cfg.Duplicates = min(cfg.Duplicates, cfg.MaxAge)
	}
	return cfg
}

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
		present, err := r.stream.Subjects(ctx, ">")
		if err != nil {
			return nil, fmt.Errorf("listing the subjects of stream %s: %w", cfg.Name, err)
		}
		roots := map[string]bool{}
		for subject := range present {
			roots[rootOf(subject)] = true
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
