package replica

import (
	"encoding/json"
	"maps"
	"math"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// shortestWindow is the least duplicate window that a server allows.
const shortestWindow = 100 * time.Millisecond

// SettingsOf gives a source's settings, without what its server has added. Those of a source that is itself a replica are its source's.
func SettingsOf(source *jsapi.Described) jsapi.RawConfig {
	if state, err := StateOf(&source.Config); err == nil {
		return state.Settings
	}
	settings := maps.Clone(source.Raw)
	settings.Set("metadata", withoutKeys(source.Config.Metadata, "_nats."))
	// An older server would refuse a field that it does not know, even one that is off.
	maps.DeleteFunc(settings, func(_ string, value json.RawMessage) bool {
		text := string(value)
		return text == "false" || text == "null" || text == "{}"
	})
	return settings
}

func withoutKeys(metadata map[string]string, prefix string) map[string]string {
	kept := map[string]string{}
	for key, value := range metadata {
		if !strings.HasPrefix(key, prefix) {
			kept[key] = value
		}
	}
	return kept
}

// Site is what the target decides of a replica's configuration.
type Site struct {
	Replicas int
	// Placement is the target's own, or nil.
	Placement json.RawMessage
	// Batches says that the server takes fast batches.
	Batches bool
	// NeedsMaxBytes says that the account requires a max_bytes.
	NeedsMaxBytes bool
	// Window, unless it is 0, is a duplicate window in place of the source's.
	Window time.Duration
	// MaxConsumers, unless it is 0, is the limit on a server that cannot change it.
	MaxConsumers int
	// AllowsTTL says that the replica has allow_msg_ttl already, which cannot be turned off.
	AllowsTTL bool
}

// waitForPromotion are the settings that would make a standby take, publish, refuse or remove messages by itself.
// The source's removals are followed instead, since a copy is younger than its original and fillers count against limits.
func waitForPromotion() []string {
	return []string{
		"mirror", "mirror_direct", "sources", "republish", "allow_msg_schedules", "subject_delete_marker_ttl",
		"allow_atomic", "allow_batched", "no_ack", "max_consumers", "consumer_limits", "deny_delete", "deny_purge", "sealed",
		"max_msgs", "max_bytes", "max_age", "max_msg_size", "discard", "discard_new_per_subject", "placement",
		"first_seq", // 2.10 purges a stream that still starts there, when it restarts
	}
}

// StandbyConfig is a replica's configuration while it takes the writes of one epoch.
func StandbyConfig(state State, site Site, epoch string) (jsapi.RawConfig, error) {
	source, err := state.Settings.Decode()
	if err != nil {
		return nil, err
	}
	cfg := maps.Clone(state.Settings)
	for _, field := range waitForPromotion() {
		delete(cfg, field)
	}
	cfg.Set("max_consumers", -1) // an older cluster's restore fills in no default, and then refuses the change
	cfg.Set("subjects", []string{prefixOf(source.Name, epoch) + ">"})
	cfg.Set("subject_transform", js.SubjectTransformConfig{Source: prefixOf(source.Name, "*") + ">", Destination: ">"})
	cfg.Set("allow_rollup_hdrs", true) // the source may hold rollups from when it allowed them
	metadata := withoutKeys(source.Metadata, "sr.")
	metadata[stateKey] = state.String()
	cfg.Set("metadata", metadata)
	if source.Retention == js.InterestPolicy {
		cfg.Set("retention", js.LimitsPolicy)
	}
	if source.MaxMsgsPerSubject > 0 && !dropsAlike(&source) {
		cfg.Set("max_msgs_per_subject", math.MaxInt32) // a KV client needs some limit
	}

	site.apply(cfg)
	if site.Batches && Unfollowed(&source) == "" {
		cfg.Set("allow_batched", true)
	}
	if site.NeedsMaxBytes && source.MaxBytes > 0 { // with room for what the source has removed a moment ago
		cfg.Set("max_bytes", source.MaxBytes+source.MaxBytes/4)
		cfg.Set("discard", js.DiscardNew)
	}
	return cfg, nil
}

// promotedConfig is the source's configuration, apart from what is the target's own.
func promotedConfig(settings jsapi.RawConfig, site Site) jsapi.RawConfig {
	cfg := maps.Clone(settings)
	delete(cfg, "placement")
	site.apply(cfg)
	if !site.Batches {
		delete(cfg, "allow_batched")
	}
	return cfg
}

func (s Site) apply(cfg jsapi.RawConfig) {
	cfg.Set("num_replicas", s.Replicas)
	if s.Window > 0 {
		cfg.Set("duplicate_window", s.Window)
	}
	if s.Placement != nil {
		cfg["placement"] = s.Placement
	}
	if s.MaxConsumers != 0 {
		cfg.Set("max_consumers", s.MaxConsumers)
	}
	if s.AllowsTTL {
		cfg.Set("allow_msg_ttl", true)
	}
}

// dropsAlike reports whether the source's limit on a subject drops the same messages from a replica. It does not if the
// source can remove a subject's newest message: the replica, which hears of that later, would drop an older one to make room.
func dropsAlike(source *js.StreamConfig) bool {
	removesOldestOnly := source.DenyDelete && !source.AllowMsgTTL && source.Retention == js.LimitsPolicy
	return source.MaxMsgsPerSubject == 1 || removesOldestOnly
}

// SameSettings reports whether a source has the same settings in two descriptions.
func SameSettings(a, b *jsapi.Described) bool { return sameSettings(SettingsOf(a), SettingsOf(b)) }

// sameSettings reports whether two sets of a source's settings are equal.
func sameSettings(a, b jsapi.RawConfig) bool {
	first, _ := json.Marshal(a) // this sorts the fields, and escapes all text in one way
	second, _ := json.Marshal(b)
	return string(first) == string(second)
}
