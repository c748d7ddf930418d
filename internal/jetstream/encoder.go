package jetstream

import (
	"fmt"
	"math"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// maxHeaderSize is the server's limit on a stored message's headers.
const maxHeaderSize = math.MaxUint16

// encoder turns messages into copies, in one message that it reuses.
type encoder struct {
	w     *writer
	rules provenance.HeaderRules
	body  provenance.BodyRules
	// limit is the most that headers and body may take together.
	limit int
	// mark is the value of the mark header, for the batch that is being written.
	mark string

	out nats.Msg
	// plain is the header of a message that has none of its own, which is most.
	plain, other nats.Header
	scratch      []byte
	strings      stringSlab
	// The values of plain.
	plainSource, plainMark [1]string
}

func newEncoder(w *writer) *encoder {
	flow := &w.env.Flow
	e := &encoder{
		w: w, limit: int(w.stream.Conn.MaxPayload()), other: nats.Header{},
		rules: provenance.HeaderRules{KeepMsgID: flow.KeepMsgID, RollupAll: flow.RollupAll},
		body:  provenance.NewBodyRules(flow.Stream, flow.TargetStream),
	}
	e.plain = nats.Header{provenance.SourceHeader: e.plainSource[:], provenance.MarkHeader: e.plainMark[:]}
	like := w.info
	if like == nil && w.from != nil { // all that can be assumed of a target that cannot be read
		like = w.from.info
	}
	if like != nil {
		e.rules.TTL, e.rules.Rollup = like.Config.AllowMsgTTL, like.Config.AllowRollup && !like.Config.DenyPurge
	}
	if w.info != nil && w.info.Config.MaxMsgSize > 0 {
		e.limit = min(e.limit, int(w.info.Config.MaxMsgSize))
	}
	e.useBatch(strings.Repeat("0", provenance.BatchIDLen))
	return e
}

func (e *encoder) useBatch(id string) {
	e.mark = e.w.flow.Mark(e.w.origin.Identity, id)
}

// encode returns m's copy, which is valid until the next call. It is bare if it
// has no room for the headers that say where it came from.
func (e *encoder) encode(m *connector.Message) (out *nats.Msg, bare bool, err error) {
	if err := e.checkSubject(m.Subject); err != nil {
		return nil, false, err
	}
	e.out = nats.Msg{Subject: m.Subject, Data: e.body.Translate(m.Subject, m.Data), Header: e.other}
	if e.w.from == nil {
		e.translate(m)
		e.addKey(m)
	} else {
		e.scratch = e.w.flow.AppendSource(e.scratch[:0], m)
		source, mark := e.strings.of(e.scratch), provenance.PartMark(e.mark, m)
		if len(m.Header) == 0 {
			e.plainSource[0], e.plainMark[0], e.out.Header = source, mark, e.plain
			if len(m.Data)+len(source)+headerRoom < e.limit {
				return &e.out, false, nil
			}
		} else {
			e.translate(m)
			e.other.Add(provenance.SourceHeader, source)
			e.other.Add(provenance.MarkHeader, mark)
		}
	}
	if e.fits() {
		return &e.out, false, nil
	}

	e.out.Header = e.other
	if e.translate(m); !e.fits() {
		provenance.DropRenamed(connector.Header(e.other))
	}
	if !e.fits() {
		return nil, true, &refusal{fmt.Errorf("it takes %d bytes, and the target's max_payload or max_msg_size allows %d", e.size(), e.limit)}
	}
	return &e.out, true, nil
}

func (e *encoder) translate(m *connector.Message) {
	clear(e.other)
	e.rules.Translate(connector.Header(e.other), m.Header)
}

// addKey describes a change from a source that is not a stream.
func (e *encoder) addKey(m *connector.Message) {
	e.other.Set(nats.MsgIdHdr, e.w.changeID(m))
	if m.Key != "" {
		e.other.Set(provenance.KeyHeader, m.Key)
	}
	if m.Op == connector.Delete {
		e.other.Set(provenance.OpHeader, "delete")
	}
}

// addHeader gives the copy one more header, if it has room.
func (e *encoder) addHeader(name, value string) bool {
	header := make(nats.Header, len(e.out.Header)+1)
	for n, values := range e.out.Header {
		header[n] = values
	}
	header.Set(name, value)
	was := e.out.Header
	if e.out.Header = header; !e.fits() {
		e.out.Header = was
		return false
	}
	return true
}

func (e *encoder) size() int {
	return provenance.WireSize(connector.Header(e.out.Header)) + len(e.out.Data)
}

func (e *encoder) fits() bool {
	size := e.size()
	return size <= e.limit && size-len(e.out.Data) <= maxHeaderSize
}

// checkSubject keeps a copy from going to another stream, or to the server's own API.
func (e *encoder) checkSubject(subject string) error {
	w := e.w
	if !w.mapping.Identity() || w.opts.Remapped {
		if !subjects.Literal(subject) {
			return &refusal{fmt.Errorf("its subject is mapped to %q, which cannot be published to", subject)}
		}
	}
	if w.info == nil {
		if strings.HasPrefix(subject, "$JS.") || strings.HasPrefix(subject, "$SYS.") {
			return &refusal{fmt.Errorf("its subject %s is the server's own; set target_subject_prefix", subject)}
		}
		return nil
	}
	if w.listens(subject) {
		return nil
	}
	w.unheard = subject
	err := fmt.Errorf("stream %s listens on %v, not on %s", w.stream.Name, w.info.Config.Subjects, subject)
	if legacy := w.legacySubjects(); legacy != nil {
		return fmt.Errorf("%w; Choria Stream Replicator joined two tokens and gave %v for these settings", err, legacy)
	}
	return err
}

func (w *writer) listens(subject string) bool {
	for _, pattern := range w.info.Config.Subjects {
		if subjects.Match(pattern, subject) {
			return true
		}
	}
	return false
}

// legacySubjects are the source's subjects as the old tool mapped them, where that differs.
func (w *writer) legacySubjects() (differing []string) {
	for _, pattern := range w.origin.Subjects {
		if legacy := w.mapping.Legacy(pattern); legacy != w.mapping.Apply(pattern) {
			differing = append(differing, legacy)
		}
	}
	return differing
}

// refusal is a fault of the message itself: the target will never take it as it is.
type refusal struct{ error }

func (r *refusal) Unwrap() error { return r.error }
