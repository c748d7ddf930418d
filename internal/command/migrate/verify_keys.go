package migrate

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const noBucket = "clients refuse to open it as a bucket, since it has no max_msgs_per_subject"

// keys is what shows whether a client reads the same from both KV buckets.
// Every copy may be in its place, and a key still differ because something else was written after it.
type keys struct {
	// doubted holds the target's subjects whose newest message is not a copy that was compared. It is nil unless both ends are buckets.
	doubted map[string]bool
	// sourceHead starts the source's subjects, as in "$KV.A.".
	sourceHead string
}

// openBucket starts to watch keys, if both ends are KV buckets.
func (v *verifier) openBucket() {
	kind, _ := v.targetBucket()
	if kind != subjects.KeyValue || v.source.info.Config.MaxMsgsPerSubject < 1 {
		return
	}
	if v.target.info.Config.MaxMsgsPerSubject < 1 {
		v.Unfit = append(v.Unfit, noBucket)
	}
	_, bucket := subjects.Bucket(v.flow.Stream)
	v.doubted, v.sourceHead = map[string]bool{}, kind+"."+bucket+"."
	if v.head != nil { // a mirror has its origin's subjects
		if tokens := strings.SplitAfterN(v.head.Subject, ".", 3); len(tokens) == 3 {
			v.sourceHead = tokens[0] + tokens[1]
		}
	}
}

// noteKey hears of each message of the target, and whether that was compared with its original.
func (v *verifier) noteKey(ctx context.Context, m *connector.Message, compared bool) error {
	switch {
	case v.doubted == nil:
	case compared:
		delete(v.doubted, m.Subject)
	case len(v.doubted) < maxBare:
		v.doubted[m.Subject] = true
	default:
		v.doubted[m.Subject] = true
		return v.compareKeys(ctx)
	}
	return nil
}

// compareKeys reads the doubted keys at both ends. One that differs may have a write on its way, so it is read again until the wait is over.
func (v *verifier) compareKeys(ctx context.Context) error {
	for began := time.Now(); len(v.doubted) > 0; {
		if err := v.refresh(ctx); err != nil { // keys expire meanwhile
			return err
		}
		names := slices.Sorted(maps.Keys(v.doubted))
		found := make([]*Difference, len(names))
		err := each(reading, len(names), func(i int) (err error) {
			found[i], err = v.compareKey(ctx, names[i])
			return err
		})
		if err != nil {
			return err
		}
		over := time.Since(began) >= v.timeout
		for i, d := range found {
			if d != nil && over {
				v.add(*d)
			}
			if d == nil || over {
				delete(v.doubted, names[i])
			}
		}
		if len(v.doubted) > 0 {
			if err := backoff.Sleep(ctx, pollInterval); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *verifier) compareKey(ctx context.Context, subject string) (*Difference, error) {
	tokens := strings.SplitN(subject, ".", 3)
	atSource := v.sourceHead + tokens[len(tokens)-1]
	if v.subjectOfCopy(atSource) != subject || v.flow.FilterSubject != "" && !subjects.Match(v.flow.FilterSubject, atSource) {
		return nil, nil
	}
	original, err := v.source.Last(ctx, atSource)
	if err != nil {
		return nil, fmt.Errorf("source: %w", err)
	}
	if original == nil {
		return v.compareRemovedKey(ctx, subject)
	}
	if original.Position.Seq > v.Through || original.Position.Seq < v.first || v.missing.has(original.Position.Seq) {
		return nil, nil
	}
	if selective := v.flow.Samples() || v.flow.MaxAge > 0 || v.unsure; selective && !v.held.has(original.Position.Seq) {
		return nil, nil
	}
	newest, err := v.target.Last(ctx, subject)
	if err != nil {
		return nil, fmt.Errorf("target: %w", err)
	}
	if newest == nil || deletesKey(original) == deletesKey(newest) && bytes.Equal(original.Data, newest.Data) {
		return nil, nil
	}
	return &Difference{
		Kind: Altered, SourceSeq: original.Position.Seq, TargetSeq: newest.Position.Seq, Subject: subject, Detail: "the key has another value at the target",
	}, nil
}

// compareRemovedKey finds fault with a key that the source has no trace of, if the flow's copy still gives it a value and no expiry explains that.
func (v *verifier) compareRemovedKey(ctx context.Context, subject string) (*Difference, error) {
	newest, err := v.target.Last(ctx, subject)
	if err != nil {
		return nil, fmt.Errorf("target: %w", err)
	}
	if newest == nil || deletesKey(newest) || header.Get(newest.RawHeader, js.MsgTTLHeader) != "" {
		return nil, nil
	}
	hop, how, err := v.identify(ctx, newest)
	if err != nil || how == foreign {
		return nil, err
	}
	if hop.Seq < v.source.info.State.FirstSeq && resume.MayHaveExpired(v.source.info, hop.Millis) {
		return nil, nil
	}
	return &Difference{
		Kind: Extra, SourceSeq: hop.Seq, TargetSeq: newest.Position.Seq, Subject: subject,
		Detail: "the source no longer has this key; restart the flow, and if the key stays, purge it at the target",
	}, nil
}

func deletesKey(m *connector.Message) bool {
	return header.Get(m.RawHeader, "KV-Operation") != "" || header.Get(m.RawHeader, "Nats-Marker-Reason") != ""
}

// checkBucket looks for what would keep clients from reading a replica as they read its source, although it has the same messages.
func (v *replicaVerifier) checkBucket(ctx context.Context) error {
	from, to := &v.source.info.Config, &v.target.info.Config
	kind, name := subjects.Bucket(from.Name)
	if kind == subjects.KeyValue && from.MaxMsgsPerSubject > 0 && to.MaxMsgsPerSubject < 1 {
		v.Unfit = append(v.Unfit, noBucket)
	}
	// A mirror has its origin's subjects. A standby becomes one when it is promoted.
	if kind == "" || from.Mirror == nil || to.Mirror != nil || v.isStandby {
		return nil
	}
	newest, err := v.target.Last(ctx, "")
	if newest != nil && !strings.HasPrefix(newest.Subject, kind+"."+name+".") {
		v.Unfit = append(v.Unfit, fmt.Sprintf("it is no mirror, so clients of the bucket %s would not find %s", name, newest.Subject))
	}
	return v.target.blame(err)
}
