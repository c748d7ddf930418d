package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/election"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
	"github.com/streamreplicator/sr/replicator"
)

// This file tries what a site and its flows need besides their two ends.

const ownerRemedy = "name another place, or let the user that runs sr write there"

func (j *Job) checkSite(ctx context.Context) (found []connector.Finding) {
	cfg := j.Config
	if cfg.StateStore != "" {
		found = append(found, judge("state_store", writable(cfg.StateStore, true), ownerRemedy, "%s can be written", cfg.StateStore))
	}
	if cfg.LogFile != "" {
		_, err := os.Stat(filepath.Dir(cfg.LogFile)) // which is not made for it
		found = append(found, judge("logfile", cmp.Or(err, writable(cfg.LogFile, false)), ownerRemedy, "%s can be written", cfg.LogFile))
	}
	beats := cfg.Heartbeats
	if beats == nil {
		return found
	}
	conn, reached := j.conns.Probe(ctx, "heartbeat", beats.Endpoint())
	found = append(found, reached...)
	if conn == nil {
		return found
	}
	for _, beat := range beats.Subjects {
		found = append(found, j.checkCaptured(ctx, conn, beats.Endpoint(), "heartbeat subject", beat.Subject))
	}
	if beats.LeaderElection {
		at := beats.Endpoint()
		if cfg.Election.URL != "" {
			at = cfg.ElectionEndpoint(&config.Flow{})
		}
		found = append(found, j.checkElection(ctx, at)...)
	}
	return found
}

// writable reports why a file or a folder could not be written, or made along with its parents.
func writable(path string, folder bool) error {
	for {
		info, err := os.Stat(path)
		switch parent := filepath.Dir(path); {
		case errors.Is(err, fs.ErrNotExist) && parent != path:
			path, folder = parent, true
			continue
		case err != nil:
			return err
		case info.IsDir() && !folder:
			return fmt.Errorf("%s is a folder", path)
		case !info.IsDir() && folder:
			return fmt.Errorf("%s is not a folder", path)
		}
		if err := mayWrite(path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	}
}

// checkCaptured is for a subject whose messages wait for a stream's ack.
func (j *Job) checkCaptured(ctx context.Context, conn *natsconn.Conn, at config.Endpoint, what, subject string) connector.Finding {
	if subjects.Literal(subject) {
		if err := conn.MayPublish(ctx, subject); err != nil {
			return finding.Failure(what, err, "let the user publish to it")
		}
	}
	streams, err := j.survey.At(at).Streams(ctx, conn)
	for _, info := range streams {
		if slices.ContainsFunc(info.Config.Subjects, func(s string) bool { return subjects.Overlap(s, subject) }) {
			return finding.OK(what, "stream %s captures %s", info.Config.Name, subject)
		}
	}
	if err != nil {
		return finding.Warning(what, fmt.Sprintf("cannot see whether a stream captures %s: %v", subject, err), "make sure that one does")
	}
	return finding.Failure(what, fmt.Errorf("no stream captures %s", subject), "create one")
}

func (j *Job) checkElection(ctx context.Context, at config.Endpoint) []connector.Finding {
	const what = "election bucket"
	conn, reached := j.conns.Probe(ctx, "election", at)
	if conn == nil {
		return reached
	}
	name := cmp.Or(j.Config.Election.Bucket, election.DefaultBucket)
	info, err := jsapi.Stream{Conn: conn, Name: "KV_" + name}.Info(ctx)
	detail := "will be created"
	switch {
	case jsapi.Is(err, jsapi.StreamNotFound):
		err = conn.MayPublish(ctx, "$JS.API.STREAM.CREATE.KV_"+name)
		if refusal := j.checkBucketRoom(ctx, conn, at, "KV_"+name); err == nil && len(refusal) > 0 {
			return []connector.Finding{finding.Failure(what, fmt.Errorf("%s: %s", name, refusal[0].Detail), "raise the account's limits, or keep the bucket elsewhere under election")}
		}
	case err != nil:
	case info.Config.MaxAge > 0:
		detail = fmt.Sprintf("exists, with a TTL of %v", info.Config.MaxAge)
	default:
		detail = "exists, with no TTL"
	}
	key := "$KV." + name + "." + election.HeartbeatKey(j.Config.Name)
	if err == nil {
		err = conn.MayPublish(ctx, key)
	}
	if err == nil && conn.Imported() && !isImported(ctx, conn, info, key) {
		missing := fmt.Errorf("%s: a write to %s does not reach it", name, key)
		return []connector.Finding{finding.Failure(what, missing, "import $KV.> under the api_prefix")}
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	}
	bucket := judge(what, err, "create the bucket and let the user read and write it, or name another under election", "%s %s", name, detail)
	return append([]connector.Finding{bucket}, checkStatusSharing(ctx, conn, replicator.StatusSubject(name, j.Config.Name))...)
}

// checkStatusSharing only warns, since flows run without it.
func checkStatusSharing(ctx context.Context, conn *natsconn.Conn, subject string) []connector.Finding {
	err := cmp.Or(conn.MaySubscribe(ctx, subject), conn.MayPublish(ctx, subject))
	if err == nil {
		return nil
	}
	return []connector.Finding{finding.Warning("fleet status", "a node will show the figures of its own flows only: "+err.Error(),
		"let the user publish and subscribe to "+subject)}
}

// checkBucketRoom foretells an election's making of its bucket, which takes as many replicas as the account allows, up to 3.
func (j *Job) checkBucketRoom(ctx context.Context, conn *natsconn.Conn, at config.Endpoint, name string) (refusal []connector.Finding) {
	account := j.survey.At(at)
	// An account whose limits cannot be seen is taken to have none.
	_ = account.Limits(ctx, conn, func(limits *jetstream.AccountInfo) {
		cfg := jetstream.StreamConfig{Name: name}
		refusal = account.Reserve(&cfg, func() (found []connector.Finding) {
			most := 3
			if conn.Lone() {
				most = 1
			}
			for cfg.Replicas = most; ; cfg.Replicas-- {
				if room, _ := jsapi.RoomFor(limits, &cfg); room.Limits.MaxBytesRequired {
					cfg.MaxBytes = jsapi.SmallMaxBytes(limits, &cfg)
				}
				found = plan.CheckAccount(limits, cfg, 0)
				if len(found) == 0 || cfg.Replicas == 1 {
					return found
				}
			}
		}).Found
	})
	return refusal
}

// isImported reports whether a write to a key reaches its bucket, or true if there is no bucket
// to try. The write names another stream, so the bucket refuses it and stores nothing.
func isImported(ctx context.Context, conn *natsconn.Conn, bucket *jetstream.StreamInfo, key string) bool {
	if bucket == nil {
		return true
	}
	// Without the import, the write passes for an API call that nobody answers.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	write := &nats.Msg{Subject: key, Header: nats.Header{jetstream.ExpectedStreamHeader: {"not-" + bucket.Config.Name}}}
	_, err := jsapi.Publish(ctx, conn, write)
	return jsapi.Is(err, jsapi.StreamMismatch)
}

func (j *Job) checkAdvisories(ctx context.Context, flow *config.Flow) []connector.Finding {
	const what = "advisory subject"
	conn, err := j.conns.Get(ctx, flow.Source())
	if err != nil {
		return nil // the source's own check has said so
	}
	template := flow.Advisory.Subject
	sample := strings.NewReplacer("%s", "timeout", "%v", "sender").Replace(template)
	if flow.Advisory.Reliable {
		return []connector.Finding{j.checkCaptured(ctx, conn, flow.Source(), what, sample)}
	}
	return []connector.Finding{judge(what, conn.MayPublish(ctx, sample), "let the user publish to it", "%s", template)}
}

func (j *Job) checkDeadLetters(ctx context.Context, flow *config.Flow) connector.Finding {
	const what = "dead letters"
	if file := flow.DeadLetter.File; file != "" {
		return judge(what, writable(file, false), ownerRemedy, "%s can be written", file)
	}
	return judge(what, deadletter.CheckSubject(ctx, flow, j.conns), "let a stream that the flow does not copy capture the subject, or use dead_letter.file",
		"%s is captured", flow.DeadLetter.Subject)
}
