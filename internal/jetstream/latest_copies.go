package jetstream

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// A [connector.KeyedLog] may bring an older state of a key that the stream has never had,
// and then repeat a newer one. The duplicate window would store the older and drop the newer.
// So every attempt has ids of its own, and the writer leaves out a repeat only if
// it has seen that this very change is the last message of its key.

// latestCopies has the last message of some documents. One that it lacks costs a duplicate, and nothing else.
type latestCopies struct {
	// bySubject says that a document keeps its subject, which then tells apart equal keys of two collections.
	bySubject bool
	of        map[document]latestCopy
}

type document struct{ subject, key string }

type latestCopy struct {
	seq uint64
	// id is its Nats-Msg-Id, up to the roundMark.
	id string
}

var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

// document ignores what a header does not keep of a key.
func (l latestCopies) document(subject, key string) document {
	if !l.bySubject {
		subject = ""
	}
	return document{subject, strings.TrimSpace(lineBreaks.Replace(key))}
}

// findLatestCopies reads back from the end of the stream, for as long as it meets changes that the source will repeat.
func (w *writer) findLatestCopies(ctx context.Context, source connector.KeyedLog) (latestCopies, error) {
	info := w.stream.Info
	if info == nil || info.Config.Retention != js.LimitsPolicy { // a queue may have removed a key's last message, and kept an earlier one
		return latestCopies{}, nil
	}
	bySubject := info.Config.SubjectTransform == nil && !w.opts.Remapped
	search := latestSearch{source: source, prefix: w.origin.Identity + "-", found: latestCopies{bySubject, map[document]latestCopy{}}}
	err := streamlog.Backwards{
		Filter: w.changeCover(), Low: info.State.FirstSeq, High: info.State.LastSeq, Stretch: streamlog.ShortStretch, Visit: search.add, Enough: search.endStretch,
	}.Run(ctx, w.stream.Scan)
	if err != nil {
		return latestCopies{}, err
	}
	repeats := latestCopies{bySubject, map[document]latestCopy{}}
	for doc, last := range search.found.of {
		if last.seq > search.lastBare && search.isRepeat(last.id) {
			repeats.of[doc] = last
		}
	}
	return repeats, nil
}

type latestSearch struct {
	source connector.KeyedLog
	// prefix begins the ids of the flow's copies.
	prefix string
	found  latestCopies
	// lastBare is the last message with no id. It may be a copy, of any key, that had no room for headers.
	lastBare uint64
	seen     int
	// These say what the present stretch has of the flow's copies.
	metCopy, metRepeat bool
}

func (s *latestSearch) isRepeat(msgID string) bool {
	id, ours := strings.CutPrefix(msgID, s.prefix)
	return ours && s.source.Repeats(id)
}

func (s *latestSearch) add(m *connector.Message) error {
	s.seen++
	id, _, _ := strings.Cut(header.Get(m.RawHeader, nats.MsgIdHdr), roundMark)
	if id == "" {
		s.lastBare = max(s.lastBare, m.Position.Seq)
		return nil
	}
	s.metCopy = s.metCopy || strings.HasPrefix(id, s.prefix)
	s.metRepeat = s.metRepeat || s.isRepeat(id)
	doc := s.found.document(m.Subject, header.Get(m.RawHeader, provenance.KeyHeader))
	if m.Position.Seq > s.found.of[doc].seq {
		s.found.of[doc] = latestCopy{seq: m.Position.Seq, id: id}
	}
	return nil
}

// endStretch reports whether to stop. One copy that will not be repeated is no reason to, since each part of the log has its own position.
func (s *latestSearch) endStretch() (enough bool, err error) {
	isPastRepeats := s.metCopy && !s.metRepeat
	s.metCopy, s.metRepeat = false, false
	return isPastRepeats || s.lastBare > 0 || s.seen > ingest.MaxInFlight, nil
}

// dropRepeats confirms each change that is the last message of its key already, and returns the rest.
func (l latestCopies) dropRepeats(origin connector.Origin, msgs []*connector.Message, results connector.Results) []*connector.Message {
	rest := make([]*connector.Message, 0, len(msgs))
	var repeats []*connector.Message
	for _, m := range msgs {
		doc := l.document(m.Subject, m.Key)
		last, known := l.of[doc]
		delete(l.of, doc)
		if known && last.id == origin.ID(m) {
			repeats = append(repeats, m)
		} else {
			rest = append(rest, m)
		}
	}
	if len(repeats) > 0 {
		results.Stored(repeats...)
	}
	return rest
}
