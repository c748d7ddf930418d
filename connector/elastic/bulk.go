package elastic

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/klauspost/compress/gzip"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// replyFilter keeps the status of every item, since items are matched by position.
const replyFilter = "filter_path=errors,items.*.status,items.*._index,items.*.error"

// actionBytes is about the length of an action's line.
const actionBytes = 128

// bulk is one worker's requests.
type bulk struct {
	cluster  *cluster
	actions  *actions
	arbiter  *arbiter
	compress bool

	lines  []byte
	zipper *gzip.Writer
}

// entry is an item and where its lines are.
type entry struct {
	*lanes.Item
	start, end int
	// held is the document's version, if the item was turned away for it.
	held uint64
}

func (e entry) outranked() bool { return messageOf(e.held) > messageOf(e.Stamp) }

// Send implements [lanes.Sender].
func (b *bulk) Send(ctx context.Context, items []*lanes.Item) {
	for len(items) > 0 {
		var outranked []entry
		if b.actions.leavesStrays {
			clean, newer, err := b.removeStrays(ctx, items)
			if err != nil {
				for _, item := range items {
					item.Pause(err, 0)
				}
				return
			}
			items, outranked = clean, newer
		}
		entries := b.encode(items)
		if len(entries) > 0 {
			b.post(ctx, entries)
		}
		items = b.arbiter.settle(ctx, append(entries, outranked...))
	}
}

// encode writes the lines of the items that may go now. The others wait, unanswered, behind an earlier one of their key.
func (b *bulk) encode(items []*lanes.Item) []entry {
	const stopped = math.MaxUint64
	size := 0
	for _, item := range items {
		size += len(item.Data) + actionBytes
	}
	b.lines = slices.Grow(b.lines[:0], size)
	entries := make([]entry, 0, len(items))
	// The versions of a key must rise within a request, or an item that is retried would undo a later one.
	least := make(map[string]uint64, len(items))
	for _, item := range items {
		if floor := least[item.Lane]; item.Stamp < floor && (floor == stopped || !item.Event) {
			least[item.Lane] = stopped
			continue
		}
		lines, err := b.actions.appendLines(b.lines, item)
		if err != nil {
			item.Refuse(err)
			least[item.Lane] = stopped
			continue
		}
		entries = append(entries, entry{Item: item, start: len(b.lines), end: len(lines)})
		b.lines, least[item.Lane] = lines, item.Stamp
	}
	return entries
}

// post answers the entries, and returns false if the cluster as a whole has failed.
// Some faults of one document fail its whole request, and halving finds it.
func (b *bulk) post(ctx context.Context, entries []entry) bool {
	r, err := b.request(b.lines[entries[0].start:entries[len(entries)-1].end])
	var reply []byte
	if err == nil {
		reply, err = b.cluster.do(ctx, r)
	}
	if err == nil {
		if err = b.answer(ctx, entries, reply); err == nil {
			return true
		}
	}

	refusal, replied := errors.AsType[*httpapi.StatusError](err)
	if !replied {
		refusal = &httpapi.StatusError{}
	}
	switch code := refusal.Code; {
	case code == http.StatusForbidden:
		err = fmt.Errorf("%w: %w", connector.ErrLogin, err)
	case code != http.StatusBadRequest && code != http.StatusRequestEntityTooLarge, b.cluster.retry.Covers(code):
	case len(entries) == 1:
		entries[0].Refuse(err)
		return true
	default:
		half := len(entries) / 2
		return b.post(ctx, entries[:half]) && b.post(ctx, entries[half:])
	}
	for _, e := range entries {
		e.Pause(err, refusal.RetryAfter)
	}
	return false
}

// request gives the body memory of its own: after an early reply, the transport may still be reading it.
func (b *bulk) request(lines []byte) (request, error) {
	r := request{
		method: http.MethodPost, path: "_bulk", query: replyFilter, limit: b.cluster.timeout,
		header: http.Header{"Content-Type": {"application/x-ndjson"}},
	}
	if !b.compress {
		r.body = bytes.Clone(lines)
		return r, nil
	}
	if b.zipper == nil {
		b.zipper, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	}
	body := bytes.NewBuffer(make([]byte, 0, len(lines)/4))
	b.zipper.Reset(body)
	_, err := b.zipper.Write(lines)
	err = errors.Join(err, b.zipper.Close())
	r.header.Set("Content-Encoding", "gzip")
	r.body = body.Bytes()
	return r, err
}
