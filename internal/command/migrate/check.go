package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/jetstream"
	"github.com/streamreplicator/sr/internal/nats/subjects"
	"github.com/streamreplicator/sr/replicator"
)

const (
	// checkTime is how long one flow's checks may take.
	checkTime = time.Minute
)

// Finding is the result of trying one thing, for a flow or, with no name, for the site.
type Finding struct {
	Stream   string             `json:"stream,omitempty"`
	Flow     string             `json:"flow,omitempty"`
	What     string             `json:"check"`
	Severity connector.Severity `json:"result"`
	Detail   string             `json:"detail"`
	Remedy   string             `json:"remedy,omitempty"`
}

// About says which flow some findings concern.
func About(name Name, found ...connector.Finding) (all []Finding) {
	for _, f := range found {
		all = append(all, Finding{name.Stream, name.Flow, f.What, f.Severity, f.Detail, f.Remedy})
	}
	return all
}

// CheckOffline says what the configuration alone shows.
func (j *Job) CheckOffline() (found []Finding) {
	for i := range j.Config.Streams {
		flow := &j.Config.Streams[i]
		found = append(found, About(nameOf(flow), differencesBySettings(flow)...)...)
	}
	return found
}

// Check tries everything that the configuration needs, and changes nothing.
func (j *Job) Check(ctx context.Context) []Finding {
	found := slices.Concat(j.CheckOffline(), About(Name{}, j.checkSite(ctx)...))
	flows, err := replicator.Flows(ctx, j.Config)
	for i := range j.Config.Streams {
		if pattern := &j.Config.Streams[i]; pattern.Discovers() {
			found = append(found, About(nameOf(pattern), j.checkPattern(ctx, pattern, flows, err)...)...)
		}
	}

	j.total.Add(uint64(len(flows)))
	byFlow := make([][]Finding, len(flows))
	planned := make([][]string, len(flows))
	_ = each(asking, len(flows), func(i int) error { // faults are findings
		ctx, cancel := context.WithTimeout(ctx, checkTime)
		defer cancel()
		own, subjects := j.checkFlow(ctx, &flows[i])
		byFlow[i], planned[i] = About(nameOf(&flows[i]), own...), subjects
		j.done.Add(1)
		return nil
	})
	return slices.Concat(found, slices.Concat(byFlow...), checkPlans(flows, planned), checkTwins(flows))
}

// checkTwins looks for two flows that would store one message twice, on one subject.
func checkTwins(flows []config.Flow) (found []Finding) {
	type route struct{ sourceURL, stream, targetURL, targetStream, prefix, remove string }
	byRoute := map[route][]int{}
	for i := range flows {
		if f := &flows[i]; betweenStreams(f) {
			r := route{f.SourceURL, f.Stream, f.TargetURL, f.TargetStream, f.TargetSubjectPrefix, f.TargetSubjectRemove}
			byRoute[r] = append(byRoute[r], i)
		}
	}
	twinOf := map[int]int{}
	for _, group := range byRoute {
		var filters []string
		for _, i := range group {
			filters = append(filters, cmp.Or(flows[i].FilterSubject, ">"))
		}
		for a, b := range subjects.Overlapping(filters) {
			twinOf[group[max(a, b)]] = group[min(a, b)]
		}
	}
	for _, i := range slices.Sorted(maps.Keys(twinOf)) {
		detail := fmt.Sprintf("it selects some of the same messages as %s, for the same subjects; a new flow stops if it finds the other's copies, and otherwise both store them",
			nameOf(&flows[twinOf[i]]))
		found = append(found, About(nameOf(&flows[i]), finding.Warning("target messages", detail, "give them filters that do not overlap, or set target_subject_prefix"))...)
	}
	return found
}

// checkPlans looks for two streams that are both yet to be created, with subjects that only one can have.
func checkPlans(flows []config.Flow, planned [][]string) (found []Finding) {
	var patterns []string
	var owners []int
	for i := range flows {
		for _, pattern := range planned[i] {
			patterns, owners = append(patterns, pattern), append(owners, i)
		}
	}
	clashesWith := map[int]int{}
	for a, b := range subjects.Overlapping(patterns) {
		i, k := max(owners[a], owners[b]), min(owners[a], owners[b])
		if _, known := clashesWith[i]; !known && flows[i].TargetStream != flows[k].TargetStream &&
			flows[i].TargetURL == flows[k].TargetURL && reflect.DeepEqual(flows[i].Target(), flows[k].Target()) {
			clashesWith[i] = k
		}
	}
	for _, i := range slices.Sorted(maps.Keys(clashesWith)) {
		k := clashesWith[i]
		err := fmt.Errorf("%v overlap those that %s will give stream %s, %v", planned[i], nameOf(&flows[k]), flows[k].TargetStream, planned[k])
		found = append(found, About(nameOf(&flows[i]), finding.Failure("target subjects", err, "set target_subject_prefix, or give both one target_stream"))...)
	}
	return found
}

func (j *Job) checkPattern(ctx context.Context, pattern *config.Flow, flows []config.Flow, listing error) []connector.Finding {
	const what = "discovery"
	matches := 0
	for i := range flows {
		if flows[i].Name == pattern.Name && subjects.MatchName(pattern.Stream, flows[i].Stream) {
			matches++
		}
	}
	if matches > 0 {
		return []connector.Finding{finding.OK(what, "it matches %s", finding.Count(matches, "stream"))}
	}
	conn, found := j.conns.Probe(ctx, "source", pattern.Source())
	switch {
	case conn == nil:
		return found
	case listing != nil:
		return append(found, finding.Failure(what, listing, "let the user publish to $JS.API.STREAM.LIST"))
	}
	if pattern.TargetSettings == nil {
		_, target := j.conns.Probe(ctx, "target", pattern.Target())
		found = append(found, target...)
	}
	return append(found, finding.Warning(what, "no stream matches yet", "check stream and exclude; a work queue never matches"))
}

// checkFlow also gives the subjects of a target stream that would be created.
func (j *Job) checkFlow(ctx context.Context, flow *config.Flow) (found []connector.Finding, planned []string) {
	env := j.env(flow, true)
	env.Logger = slog.New(slog.DiscardHandler) // the findings say it all
	source, sourceErr := j.source(env)
	target, targetErr := j.target(env)
	if err := errors.Join(sourceErr, targetErr); err != nil {
		return []connector.Finding{finding.Failure("settings", err, "")}, nil
	}
	if checker, ok := source.(connector.Checker); ok {
		found = checker.Check(ctx)
	}
	if checker, ok := target.(connector.Checker); ok {
		found = append(found, checker.Check(ctx)...)
	}
	if flow.LeaderElectionName != "" {
		found = append(found, j.checkElection(ctx, j.Config.ElectionEndpoint(flow))...)
	}
	if flow.Advisory != nil {
		found = append(found, j.checkAdvisories(ctx, flow)...)
	}
	if flow.DeadLetter != nil {
		found = append(found, j.checkDeadLetters(ctx, flow))
	}
	if stream, ok := target.(*jetstream.Target); ok {
		planned = stream.Planned()
	}
	return found, planned
}

// judge words the outcome of one try.
func judge(what string, err error, remedy, format string, args ...any) connector.Finding {
	if err != nil {
		return finding.Failure(what, err, remedy)
	}
	return finding.OK(what, "%s", fmt.Sprintf(format, args...))
}
