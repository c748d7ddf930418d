package replica

import (
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// View is both streams at about one moment. The replica is described first, so the source has had all that it holds.
type View struct {
	Replica, Source *jsapi.Described
	// At is when the source was asked.
	At time.Time
}

// IsLevel reports whether the replica has come to the source's end.
func (v View) IsLevel() bool { return v.Replica.State.LastSeq == v.Source.State.LastSeq }

// Lacking is how many of the source's messages the replica has passed and does not hold, at least.
func (v View) Lacking() uint64 {
	ours, theirs := removed(&v.Replica.State), removed(&v.Source.State)
	return ours - min(ours, theirs)
}

// removed counts the sequences that hold no message. It never goes down.
func removed(state *js.StreamState) uint64 { return state.LastSeq - state.Msgs }
