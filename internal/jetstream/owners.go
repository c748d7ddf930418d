package jetstream

import (
	"context"
	"maps"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/streamread"
)

// owners is what a tidier knows of a store's chunks that their own headers do not say.
type owners struct {
	mu sync.Mutex
	// unmarked holds chunk subjects that are known to be this flow's, though their last copy may be bare.
	unmarked map[string]bool
	// others gives, for the chunks of each object that another writer has stored, the
	// subject of its name. Once a copy has replaced that name, nothing else
	// tells them from an upload that is under way.
	others map[string]string
}

func (o *owners) claim(chunks string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unmarked[chunks] = true
}

func (o *owners) claims(chunks string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unmarked[chunks]
}

func (o *owners) noteOther(chunks, name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.others[chunks] = name
}

func (o *owners) othersSoFar() map[string]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.others)
}

// forget is for chunks that the target no longer has.
func (o *owners) forget(chunks string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.unmarked, chunks)
	delete(o.others, chunks)
}

// chunksOf is the target's subject for the content of the object that metadata describes.
func (t *tidier) chunksOf(metadata *connector.Message) string {
	return t.head + "C." + gjson.GetBytes(metadata.Data, "nuid").Str
}

// readOthers notes the objects that other writers have stored, before any copy can replace one.
func (t *tidier) readOthers(ctx context.Context) error {
	return t.scanNames(ctx, streamread.Range{Filter: t.head + "M.>"}, func(m *connector.Message) {
		if t.w.stamped(m) == nil {
			t.noteOther(t.chunksOf(m), m.Subject)
		}
	})
}

// returned hears of a source message that came from the target, and so of the objects that are stored there from now on.
func (t *tidier) returned(m *connector.Message) {
	if t == nil || !t.objects {
		return
	}
	if name := t.w.mapping.Apply(m.Subject); strings.HasPrefix(name, t.head+"M.") {
		t.noteOther(t.chunksOf(m), name)
	}
}

// scanNames reads a range of the target up to its newest message.
func (t *tidier) scanNames(ctx context.Context, r streamread.Range, visit func(*connector.Message)) error {
	newest, err := t.w.stream.Last(ctx, r.Filter)
	if newest == nil {
		return err
	}
	return streamread.Scan(ctx, t.w.stream, t.w.info.Config.Retention, r, newest.Position.Seq, func(m *connector.Message) error {
		visit(m)
		return nil
	})
}
