package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/choria-io/fisk"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/command/migrate"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// flowFlags say which flows a command is about: those of a file, or one that is spelled out.
type flowFlags struct {
	path, name, rateLimit string
	flow                  config.Flow
	onlyReplicas          bool
}

func (f *flowFlags) add(cmd *fisk.CmdClause) {
	f.addEnds(cmd)
	f.addConfig(cmd)
	cmd.Flag("replica", "Make or treat the target as a replica, with the source's sequences and consumers").UnNegatableBoolVar(&f.flow.Replica)
	cmd.Flag("target-stream", "The name of the target stream, if it differs from the source's").PlaceHolder("NAME").StringVar(&f.flow.TargetStream)
	cmd.Flag("filter", "Select only the messages that match this subject").PlaceHolder("SUBJECT").StringVar(&f.flow.FilterSubject)
	cmd.Flag("prefix", "Put this in front of each subject at the target").PlaceHolder("TEXT").StringVar(&f.flow.TargetSubjectPrefix)
	cmd.Flag("remove", "Remove this from each subject at the target").PlaceHolder("TEXT").StringVar(&f.flow.TargetSubjectRemove)
	cmd.Flag("name", "The site and flow names by which the flow recognises its copies; rarely needed").PlaceHolder("SITE[/FLOW]").StringVar(&f.name)
}

// addForReplicas is for a command whose flows are all replicas.
func (f *flowFlags) addForReplicas(cmd *fisk.CmdClause) {
	f.addEnds(cmd)
	f.onlyReplicas = true
	cmd.Flag("replicas", "The num_replicas of each target stream; by default the source's").PlaceHolder("N").IntVar(&f.flow.TargetReplicas)
}

func (f *flowFlags) addEnds(cmd *fisk.CmdClause) {
	cmd.Arg("stream", "The source stream, or a pattern with *").StringVar(&f.flow.Stream)
	cmd.Flag("from", "The NATS URL of the source, written like source_url").PlaceHolder("URL").StringVar(&f.flow.SourceURL)
	cmd.Flag("to", "The NATS URL of the target, written like target_url").PlaceHolder("URL").StringVar(&f.flow.TargetURL)
	cmd.Flag("exclude", "Leave out the streams that match this; may be repeated").PlaceHolder("PATTERN").StringsVar(&f.flow.Exclude)
}

func (f *flowFlags) addConfig(cmd *fisk.CmdClause) {
	cmd.Flag("config", "Take the flows from this configuration file; the argument then chooses among them, by stream or flow name").PlaceHolder("FILE").StringVar(&f.path)
}

func (f *flowFlags) config() (*config.Config, error) {
	if f.path != "" {
		return f.fromFile()
	}
	return f.fromFlags()
}

// job must be closed.
func (f *flowFlags) job(log *slog.Logger) (*migrate.Job, error) {
	cfg, err := f.config()
	if err != nil {
		return nil, err
	}
	return f.jobFor(cfg, log), nil
}

func (f *flowFlags) jobFor(cfg *config.Config, log *slog.Logger) *migrate.Job {
	job := migrate.NewJob(cfg, log)
	job.AnyNames = f.path == "" && f.name == ""
	return job
}

func (f *flowFlags) fromFile() (*config.Config, error) {
	given := &f.flow
	if given.SourceURL+given.TargetURL+given.TargetStream+given.FilterSubject+given.TargetSubjectPrefix+given.TargetSubjectRemove+f.name != "" ||
		len(given.Exclude) > 0 || given.TargetReplicas > 0 || given.Replica {
		return nil, errors.New("--config describes the flows by itself; leave out --from, --to and the flags that go with them")
	}
	cfg, err := loadFlows(f.path, given.Stream)
	if err != nil {
		return nil, err
	}
	for i := range cfg.Streams {
		if err := f.limitRate(&cfg.Streams[i]); err != nil {
			return nil, err
		}
	}
	return cfg, nil
}

// loadFlows reads a file, and keeps the flows that a stream's name, a flow's name or STREAM/NAME stands for; "" for all.
func loadFlows(path, which string) (*config.Config, error) {
	cfg, err := config.Load(path, connectors()...)
	if err != nil {
		return nil, err
	}
	cfg.Streams = chooseFlows(cfg.Streams, which)
	if len(cfg.Streams) == 0 {
		return nil, fmt.Errorf("%s has no flow %s", path, cmp.Or(which, "at all"))
	}
	return cfg, nil
}

func chooseFlows(flows []config.Flow, which string) (chosen []config.Flow) {
	if which == "" {
		return flows
	}
	stream, name, _ := strings.Cut(which, "/")
	isFlowName := slices.ContainsFunc(flows, func(f config.Flow) bool { return f.Name == which })
	isStreamName := slices.ContainsFunc(flows, func(f config.Flow) bool { return f.Stream == which })
	for _, flow := range flows {
		if slices.Contains([]string{flow.Stream, flow.Name, flow.Stream + "/" + flow.Name}, which) {
			chosen = append(chosen, flow)
		}
	}
	if isFlowName && !isStreamName { // "*" would match it too, and make a flow for a stream that does not exist
		return chosen
	}

	for _, flow := range flows {
		takesStream := flow.Discovers() && flow.Takes(stream)
		isChosen := slices.ContainsFunc(chosen, func(other config.Flow) bool { return other.Name == flow.Name })
		if !takesStream || isChosen || name != "" && name != flow.Name {
			continue
		}
		narrowed := flow.ForStream(stream)
		if narrowed.Discovers() {
			narrowed.Exclude = flow.Exclude
		}
		chosen = append(chosen, narrowed)
	}
	return chosen
}

func (f *flowFlags) fromFlags() (*config.Config, error) {
	flow := f.flow
	flow.Replica = flow.Replica || f.onlyReplicas
	if flow.Stream == "" || flow.SourceURL == "" || flow.TargetURL == "" {
		return nil, errors.New("give --config FILE, or STREAM --from URL --to URL")
	}
	site := provenance.OneOffSite
	if f.name != "" {
		site, flow.Name, _ = strings.Cut(f.name, "/")
	}
	if err := f.limitRate(&flow); err != nil {
		return nil, err
	}
	cfg := &config.Config{Name: site, Streams: []config.Flow{flow}}
	if err := cfg.Validate(); err != nil {
		return nil, inTermsOfFlags(err)
	}
	// A plain stream would take the bucket's subjects, and no client would find a bucket.
	fromKind, from := subjects.Bucket(flow.Stream)
	if toKind, _ := subjects.Bucket(cmp.Or(flow.TargetStream, flow.Stream)); fromKind != "" && toKind == "" && flow.TargetSubjectPrefix+flow.TargetSubjectRemove == "" {
		return nil, fmt.Errorf("--target-stream: the bucket %s is the stream %s%[1]s; for a copy in a plain stream, give --prefix too",
			flow.TargetStream, strings.TrimSuffix(flow.Stream, from))
	}
	if f.name == "" { // validation has put the mapping in its plainest form
		cfg.Streams[0].Name = provenance.OneOffName(&cfg.Streams[0])
	}
	return cfg, nil
}

// inTermsOfFlags rewords the mistakes in a flow that was spelled out.
func inTermsOfFlags(err error) error {
	flags := map[string]string{
		"stream": "STREAM", "source_url": "--from", "target_url": "--to", "target_stream": "--target-stream", "filter_subject": "--filter",
		"target_subject_prefix": "--prefix", "target_subject_remove": "--remove", "target_replicas": "--replicas",
	}
	if found, ok := errors.AsType[*config.Error](err); ok {
		for i, m := range found.Mistakes {
			key := strings.TrimPrefix(m.Key, "streams[0].")
			found.Mistakes[i].Key = cmp.Or(flags[key], "--"+key)
		}
	}
	return err
}

func (f *flowFlags) limitRate(flow *config.Flow) error {
	if f.rateLimit != "" {
		if err := flow.RateLimit.UnmarshalText([]byte(f.rateLimit)); err != nil {
			return fmt.Errorf("--rate-limit: %w", err)
		}
	}
	return nil
}
