package replica

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// GapSubject is the stored subject of the empty messages that take up the source's gaps. They are purged within moments.
	GapSubject = "_SR.gap"

	stateKey     = "sr.replica"
	stateVersion = 1
)

// Phase is where a replica is in its life. Once it is promoted it has no state, and is no replica.
type Phase string

// The phases.
const (
	// Filling is a stream that may be incomplete, and is never followed or promoted.
	Filling Phase = "filling"
	Standby Phase = "standby"
	// Promoting shuts every flow out.
	Promoting Phase = "promoting"
)

func (p Phase) isKnown() bool { return p == Filling || p == Standby || p == Promoting }

// State is what a replica keeps in its own metadata. It is stored data, so its JSON names never change.
type State struct {
	Version int   `json:"v"`
	Phase   Phase `json:"phase"`
	// Source is the id of the stream whose replica this is.
	Source string `json:"source"`
	// Settings are the source's, which a promotion gives the replica.
	Settings jsapi.RawConfig `json:"settings"`
}

// ErrNotReplica is what [StateOf] gives for any other stream.
var ErrNotReplica = errors.New("it is not a replica")

// Is reports whether a stream is a replica, even one whose state cannot be read.
func Is(cfg *js.StreamConfig) bool { return cfg.Metadata[stateKey] != "" }

// StateOf reads a replica's state.
func StateOf(cfg *js.StreamConfig) (State, error) {
	text := cfg.Metadata[stateKey]
	if text == "" {
		return State{}, ErrNotReplica
	}
	var s State
	err := json.Unmarshal([]byte(text), &s)
	switch {
	case s.Version > stateVersion:
		return State{}, fmt.Errorf("its metadata %s is of version %d, and this release reads version %d; upgrade sr", stateKey, s.Version, stateVersion)
	case err != nil || !s.Phase.isKnown() || s.Source == "" || len(s.Settings) == 0:
		return State{}, fmt.Errorf("its metadata %s is damaged", stateKey)
	}
	return s, nil
}

// IsBeingPromoted reports whether a promotion has shut a replica, or is filling it again. Such a fill has the source's own subjects.
func IsBeingPromoted(cfg *js.StreamConfig) bool {
	state, _ := StateOf(cfg)
	isPrivate := len(cfg.Subjects) == 1 && strings.HasPrefix(cfg.Subjects[0], "_SR."+cfg.Name+".")
	return state.Phase == Promoting || state.Phase == Filling && !isPrivate
}

// String is the state as it is stored.
func (s State) String() string {
	s.Version = stateVersion
	text, _ := json.Marshal(s) // cannot fail on these types
	return string(text)
}

// prefixOf goes before each subject that is published to a replica in one epoch.
func prefixOf(stream, epoch string) string { return "_SR." + stream + "." + epoch + "." }

// listensIn reports whether a replica takes the writes of an epoch.
func listensIn(cfg *js.StreamConfig, epoch string) bool {
	return len(cfg.Subjects) == 1 && strings.HasPrefix(cfg.Subjects[0], prefixOf(cfg.Name, epoch))
}
