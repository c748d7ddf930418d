package consumers

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// deferredKey is the metadata in which a replica's consumer keeps the settings that wait for the promotion.
const deferredKey = "sr.deferred"

// deferred are those settings. Nothing reads a standby, so the first would delete the consumer. The second would keep it from being moved.
type deferred struct {
	InactiveThreshold time.Duration `json:"inactive_threshold,omitempty"`
	PauseUntil        *time.Time    `json:"pause_until,omitempty"`
}

// ForReplica turns the configuration of a source's consumer into that of the replica's. It gives nil for one that a replica leaves out.
func ForReplica(raw json.RawMessage, source, target *js.StreamConfig) (json.RawMessage, error) {
	c := &jsapi.WholeConsumer{RawConfig: raw}
	if err := json.Unmarshal(raw, &c.Config); err != nil {
		return nil, fmt.Errorf("a consumer's configuration: %w", err)
	}
	c.Name = c.Config.Durable
	if !IsApplications(c) {
		return nil, nil
	}
	settings, _ := onStandby(c, source, target)
	return json.Marshal(settings)
}

func onStandby(c *jsapi.WholeConsumer, source, target *js.StreamConfig) (_ Settings, warning string) {
	settings, warning := SettingsOf(c).FitReplicas(source, target)
	settings = settings.Without("inactive_threshold", "pause_until")
	waiting := deferred{c.Config.InactiveThreshold, c.Config.PauseUntil}
	if waiting == (deferred{}) {
		return settings, warning
	}
	text, _ := json.Marshal(waiting) // it was JSON before
	metadata := map[string]any{}
	maps.Copy(metadata, settings.metadata())
	metadata[deferredKey] = string(text)
	settings["metadata"] = metadata
	return settings, warning
}

// Promote gives a replica's consumers the settings that waited: an inactive threshold and a pause.
// It is the last step of a promotion, needs no source, and can be run again.
func Promote(ctx context.Context, replica jsapi.Stream) error {
	all, err := replica.WholeConsumers(ctx)
	if err != nil {
		return fmt.Errorf("listing consumers: %w", err)
	}
	return forEach(all, func(c *jsapi.WholeConsumer) error { return promote(ctx, replica, c) })
}

func promote(ctx context.Context, replica jsapi.Stream, c *jsapi.WholeConsumer) error {
	text, ok := c.Config.Metadata[deferredKey]
	if !ok {
		return nil
	}
	var waiting deferred
	if err := json.Unmarshal([]byte(text), &waiting); err != nil {
		return fmt.Errorf("its metadata %s: %w", deferredKey, err)
	}
	canPause := c.Config.Metadata["_nats.req.level"] != "" // from 2.11
	if until := waiting.PauseUntil; until != nil && until.After(c.TimeStamp) && canPause {
		if err := replica.PauseConsumer(ctx, c.Name, *until); err != nil {
			return err
		}
	}
	settings := SettingsOf(c)
	delete(settings.metadata(), deferredKey)
	settings["inactive_threshold"] = waiting.InactiveThreshold
	return replica.UpdateWholeConsumer(ctx, c.Name, settings)
}
