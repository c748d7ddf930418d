package sweep

import (
	"context"
	"maps"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
)

// owners is what a sweeper knows of a store's chunks that their own headers do not say.
type owners struct {
	mu sync.Mutex
	// claimed holds chunk subjects that are known to be this flow's, though their last copy may be bare.
	claimed map[string]bool
	// others gives, for the chunks of each object that another writer has stored, the
	// subject of its name. Once a copy has replaced that name, nothing else
	// tells them from an upload that is under way.
	others map[string]string
}

func (o *owners) claim(chunks string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.claimed[chunks] = true
}

func (o *owners) claims(chunks string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.claimed[chunks]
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
	delete(o.claimed, chunks)
	delete(o.others, chunks)
}

// chunksOf is the target's subject for the content of the object that metadata describes.
func (t *Sweeper) chunksOf(metadata *connector.Message) string {
	return t.head() + "C." + gjson.GetBytes(metadata.Data, "nuid").Str
}

// readOthers notes the objects that other writers have stored, before any copy can replace one.
func (t *Sweeper) readOthers(ctx context.Context) error {
	return t.scanNames(ctx, connector.Range{Filter: t.head() + "M.>"}, func(m *connector.Message) {
		if t.copyOf(m) == nil {
			t.noteOther(t.chunksOf(m), m.Subject)
		}
	})
}

// Returned hears of a source message that came from the target, and so of the objects that are stored there from now on.
func (t *Sweeper) Returned(m *connector.Message) {
	if !t.isStore() {
		return
	}
	if name := t.Flow.Mapping.Apply(m.Subject); strings.HasPrefix(name, t.head()+"M.") {
		t.noteOther(t.chunksOf(m), name)
	}
}

// scanNames reads a range of the target up to its newest message.
func (t *Sweeper) scanNames(ctx context.Context, r connector.Range, visit func(*connector.Message)) error {
	newest, err := t.Flow.Target.Last(ctx, r.Filter)
	if newest == nil {
		return err
	}
	return t.Flow.Target.Scan(ctx, r, newest.Position.Seq, func(m *connector.Message) error {
		visit(m)
		return nil
	})
}
