package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/ingest"
	"github.com/streamreplicator/sr/internal/jetstream/resume"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// A log of changes repeats older states of a key before newer ones. If the
// duplicate window ended in the middle of them, the older would be stored and the
// newer dropped. So what the target is seen to hold is not sent again. Where it
// cannot show that, old changes get ids that it has not seen, and are all stored
// again, in order.

const (
	// usualWindow is assumed of a stream that cannot be read.
	usualWindow = 2 * time.Minute
	// roundMark comes before what sets a renewed id apart.
	roundMark = "~"
)

// changeIDs gives ids to the changes of a source that is not a stream, and knows which the target has already.
type changeIDs struct {
	origin connector.Origin
	// attempt sets apart the id of a change that has to be stored again.
	attempt string
	// held has the ids of the target's newest copies. They are checked one by one, since a stream that
	// runs out of room can refuse a change and store later ones. From the first that it lacks, all are sent.
	held  map[string]bool
	lacks bool
	// doubt is the duplicate window, if that may hold ids of copies which cannot
	// be seen, until the first message has shown how old the repeats can be.
	doubt time.Duration
	// round ends the id of each change from before until.
	round string
	until time.Time

	// A [connector.KeyedLog] has these in place of all the above but origin and attempt.
	isKeyed bool
	latest  latestCopies
}

// placeChanges tells a source that is not a stream what the target already has.
func (w *writer) placeChanges(ctx context.Context, attempt string) (*changeIDs, error) {
	if err := w.fenceChanges(ctx, attempt); err != nil {
		return nil, err
	}
	ids, info := &changeIDs{origin: w.origin, attempt: attempt}, w.stream.Info
	if source, ok := w.from.(connector.Refiller); ok && info != nil && source.Fills(ctx, w.stream.ID) {
		w.env.Logger.Warn(string(resume.TargetRecreated))
		w.opts.Observer.Rewound()
	}
	var err error
	switch source := w.from.(type) {
	case connector.ChangeLog:
		err = w.placeInLog(ctx, source, ids)
	case connector.KeyedLog:
		ids.isKeyed = true
		ids.latest, err = w.findLatestCopies(ctx, source)
	}
	if err != nil && !errors.Is(err, natsconn.ErrDenied) {
		return nil, fmt.Errorf("searching stream %s for the last change: %w", w.api.Name, err)
	}
	return ids, nil
}

func (w *writer) placeInLog(ctx context.Context, source connector.ChangeLog, ids *changeIDs) error {
	if w.stream.Info == nil {
		ids.doubt = usualWindow
		return nil
	}
	certain, err := w.findLastChange(ctx, source, ids)
	if !certain {
		ids.doubt = w.stream.Info.Config.Duplicates
	}
	return err
}

// findLastChange reads the ids of the newest copies, and has the source go on before those. It is
// certain if the stream cannot have discarded a later copy whose id it remembers.
func (w *writer) findLastChange(ctx context.Context, source connector.ChangeLog, ids *changeIDs) (certain bool, err error) {
	info := w.stream.Info
	// Ids are forgotten by a timer, somewhat after their time.
	forgotten := info.TimeStamp.Add(-2 * info.Config.Duplicates)
	allForgotten := info.State.LastTime.Before(forgotten)
	if info.State.Msgs == 0 {
		return allForgotten, nil
	}

	cover := w.changeCover()
	last, err := w.stream.Last(ctx, cover)
	if err != nil {
		return allForgotten, err
	}
	low, err := w.stream.SeqAt(ctx, info, forgotten)
	held := heldChanges{source: source, prefix: w.origin.Identity + "-", ids: map[string]bool{}}
	if last != nil && err == nil {
		_ = held.add(last)
		enough := func() (bool, error) { return held.complete() || held.oldest == "" && held.readFrom <= low, nil }
		err = streamlog.Backwards{
			Filter: cover, Low: info.State.FirstSeq, High: last.Position.Seq - 1, Stretch: streamlog.ShortStretch, Visit: held.add, Enough: enough,
		}.Run(ctx, w.stream.Scan)
	}
	if err != nil {
		return allForgotten, err
	}
	source.ContinueAfter(held.oldest)
	ids.held = held.ids
	sawAllSince := held.oldest != "" || info.State.FirstSeq == 1 || info.State.FirstSeq < low
	return allForgotten || info.Config.Retention == js.LimitsPolicy && sawAllSince, nil
}

// heldChanges gathers the ids of a source's copies, from the end of a stream backwards.
type heldChanges struct {
	source connector.ChangeLog
	prefix string
	// ids are those that will be repeated, and oldest is the source's own ID of the first copy.
	ids       map[string]bool
	oldest    string
	oldestSeq uint64
	// seen counts the messages since one was a copy, and reached says that one will not be repeated.
	seen    int
	reached bool
	// readFrom is the lowest sequence that has been read.
	readFrom uint64
}

// complete reports whether no change before the oldest can be both repeated and missing.
func (h *heldChanges) complete() bool { return h.reached || h.seen > ingest.MaxInFlight }

func (h *heldChanges) add(m *connector.Message) error {
	h.readFrom = min(cmp.Or(h.readFrom, m.Position.Seq), m.Position.Seq)
	if h.oldest != "" {
		h.seen++
	}
	msgID, _, _ := strings.Cut(header.Get(m.RawHeader, nats.MsgIdHdr), roundMark)
	id, ours := strings.CutPrefix(msgID, h.prefix)
	isChange, repeated := h.source.Locate(id)
	if !ours || !isChange {
		return nil
	}
	h.reached = h.reached || !repeated
	if repeated {
		h.ids[strings.Clone(msgID)] = true
	}
	if h.oldest == "" || m.Position.Seq < h.oldestSeq {
		h.oldest, h.oldestSeq = id, m.Position.Seq
	}
	return nil
}

// dropHeld confirms the repeats that the target holds, and returns the rest.
func (c *changeIDs) dropHeld(msgs []*connector.Message, results connector.Results) []*connector.Message {
	if len(c.latest.of) > 0 {
		return c.latest.dropRepeats(c.origin, msgs, results)
	}
	if len(c.held) == 0 || c.lacks {
		return msgs
	}
	n := 0
	for n < len(msgs) && c.held[c.origin.ID(msgs[n])] {
		n++
	}
	c.lacks = n < len(msgs)
	if n > 0 {
		results.Stored(msgs[:n]...)
	}
	return msgs[n:]
}

// id is the Nats-Msg-Id of a change.
func (c *changeIDs) id(m *connector.Message) string {
	if half := c.doubt / 2; half > 0 {
		// No copy is older than its change, so the window holds all the repeats of a recent one.
		// Attempts that are close in time share a round, and still drop each other's repeats.
		if now := time.Now(); now.Sub(m.Time) > half {
			c.round, c.until = roundMark+strconv.FormatInt(now.UnixNano()/int64(half), 36), now.Add(half)
		}
		c.doubt = 0
	}
	id := c.origin.ID(m)
	switch {
	case c.isKeyed, c.held[id]: // one that is held has to come again, behind one that the target lacked
		return id + roundMark + c.attempt
	case c.round != "" && m.Time.Before(c.until):
		return id + c.round
	}
	return id
}
