package plan

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/connector/checkpoint"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// What sr keeps in a target's metadata. It is stored data, so the names never change.
const (
	// createdKey marks a stream that sr made, until it is handed over.
	createdKey = "sr.created"
	// sourceKey holds a [record].
	sourceKey = "sr.source"
	// batchedKey names the flow that has turned allow_batched on for the time being.
	batchedKey = "sr.batched"
	// inboxesKey lists, with spaces between, the inbox prefixes of its flows other than the default.
	inboxesKey = "sr.inboxes"

	serverKeys = "_nats."
)

// Marked reports whether a stream has the mark with which sr creates it.
func Marked(cfg *js.StreamConfig) bool { return cfg.Metadata[createdKey] != "" }

// TakeBack marks a target again that was handed over, because a flow has to change it in order to copy.
// So the next hand-over finds it, and knows what to restore even if the source is gone.
func TakeBack(target js.StreamConfig, source *js.StreamConfig) js.StreamConfig {
	target.Metadata = withKey(withoutKeys(target.Metadata, batchedKey), createdKey, "true")
	return WithRecord(target, source)
}

// Made reports whether sr created the target. Once the mark is gone, only a flow's checkpoint knows.
func Made(target connector.Stream, saved checkpoint.Checkpoint) bool {
	if Marked(&target.Info.Config) || saved.Made == target.ID {
		return true
	}
	hadThatID := saved.Confirmed.Target == target.ID && strings.Contains(saved.Confirmed.Formerly, saved.Made)
	return saved.Made != "" && hadThatID
}

// BatchesOwner names the flow that has turned allow_batched on for the time being, or is "".
func BatchesOwner(cfg *js.StreamConfig) string { return cfg.Metadata[batchedKey] }

// WithBatches turns allow_batched on until owner no longer needs it.
func WithBatches(cfg js.StreamConfig, owner string) js.StreamConfig {
	if !cfg.AllowBatchPublish {
		cfg.AllowBatchPublish = true
		cfg.Metadata = withKey(cfg.Metadata, batchedKey, owner)
	}
	return cfg
}

// WithoutBatches undoes [WithBatches]. It leaves alone what a user has turned on.
func WithoutBatches(cfg js.StreamConfig) js.StreamConfig {
	if BatchesOwner(&cfg) != "" {
		cfg.AllowBatchPublish = false
		cfg.Metadata = withoutKeys(cfg.Metadata, batchedKey)
	}
	return cfg
}

// InboxPrefixes lists those that [WithInboxPrefix] has recorded.
func InboxPrefixes(cfg *js.StreamConfig) []string { return strings.Fields(cfg.Metadata[inboxesKey]) }

// WithInboxPrefix records that a flow with this inbox prefix writes to the stream.
func WithInboxPrefix(cfg js.StreamConfig, prefix string) js.StreamConfig {
	if known := InboxPrefixes(&cfg); !slices.Contains(known, prefix) {
		cfg.Metadata = withKey(cfg.Metadata, inboxesKey, strings.Join(append(known, prefix), " "))
	}
	return cfg
}

// record keeps the source's values of the settings in which a marked target differs, for when the source is gone.
type record struct {
	Stream   string              `json:"stream"`
	Settings map[string]recorded `json:"settings,omitempty"`
}

type recorded struct {
	Source json.RawMessage `json:"source"`
	// Target is a digest of the target's value. If that is edited, the entry no longer holds.
	Target string `json:"target"`
}

// recordOf has no Stream if there is none, as on a stream that the first release made.
func recordOf(cfg *js.StreamConfig) (r record) {
	if json.Unmarshal([]byte(cfg.Metadata[sourceKey]), &r) != nil {
		return record{}
	}
	return r
}

// WithRecord notes in a marked target's metadata how it differs from its source.
func WithRecord(target js.StreamConfig, source *js.StreamConfig) js.StreamConfig {
	if !Marked(&target) || source.Name == "" || !isFirstSource(&target, source) {
		return target
	}
	declared := Declared(source)
	r := record{Stream: source.Name, Settings: map[string]recorded{}}
	for _, s := range settings() {
		if s.name != "metadata" && !s.same(&target, &declared) {
			value, _ := json.Marshal(s.in(&declared).Interface()) // the server has sent it as JSON
			r.Settings[s.name] = recorded{Source: value, Target: provenance.Digest(s.show(&target))}
		}
	}
	text, _ := json.Marshal(r) // cannot fail on these types
	target.Metadata = withKey(target.Metadata, sourceKey, string(text))
	return target
}

// isFirstSource picks one of several streams that are copied into a target, so that their flows do not undo each other's edits.
func isFirstSource(target, source *js.StreamConfig) bool {
	first := recordOf(target).Stream
	return first == "" || first == source.Name
}

// Declared is a stream's configuration as its applications know it: without what sr and the server have added or changed.
func Declared(cfg *js.StreamConfig) js.StreamConfig {
	declared := WithoutBatches(*cfg)
	declared.Metadata = withoutKeys(declared.Metadata, serverKeys, createdKey, sourceKey, inboxesKey)
	if !Marked(cfg) {
		return declared
	}
	r := recordOf(cfg)
	if r.Stream == "" {
		declared.AllowBatchPublish = false
		if declared.MaxMsgSize > headerRoom {
			declared.MaxMsgSize -= headerRoom
		}
	}
	for _, s := range settings() {
		entry, ok := r.Settings[s.name]
		if !ok || entry.Target != provenance.Digest(s.show(cfg)) {
			continue
		}
		var was js.StreamConfig
		if json.Unmarshal(entry.Source, s.in(&was).Addr().Interface()) == nil {
			s.give(&declared, &was)
		}
	}
	return declared
}

// withKey and withoutKeys leave the map that they are given as it is.
func withKey(metadata map[string]string, key, value string) map[string]string {
	changed := map[string]string{}
	maps.Copy(changed, metadata)
	changed[key] = value
	return changed
}

// withoutKeys takes a name that ends with a dot for a prefix.
func withoutKeys(metadata map[string]string, names ...string) map[string]string {
	changed := maps.Clone(metadata)
	for _, name := range names {
		maps.DeleteFunc(changed, func(key, _ string) bool {
			return key == name || strings.HasSuffix(name, ".") && strings.HasPrefix(key, name)
		})
	}
	return changed
}
