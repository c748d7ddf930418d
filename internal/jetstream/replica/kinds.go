package replica

import (
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// Unfollowed says what keeps a stream with these settings from being followed live, or gives "".
// Its server writes to it, or alters what it is given, so it can only be filled whole.
func Unfollowed(source *js.StreamConfig) string {
	switch {
	case source.Mirror != nil:
		return "is a mirror"
	case len(source.Sources) > 0:
		return "has sources"
	case source.AllowMsgCounter:
		return "is a counter stream"
	case source.AllowMsgSchedules:
		return "allows schedules"
	}
	return ""
}

// Expires reports whether a stream loses messages as time passes.
func Expires(cfg *js.StreamConfig) bool { return cfg.MaxAge > 0 || cfg.AllowMsgTTL }

// ServerWrites reports whether a stream can grow with no publisher.
func ServerWrites(cfg *js.StreamConfig) bool {
	return cfg.Mirror != nil || len(cfg.Sources) > 0 || cfg.AllowMsgSchedules || cfg.SubjectDeleteMarkerTTL > 0
}

// ByServer reports whether a message was sourced from another stream, made by a schedule, or marks an expiry.
func ByServer(m *connector.Message) bool {
	for _, name := range []string{"Nats-Stream-Source", "Nats-Scheduler", "Nats-Marker-Reason"} {
		if header.Get(m.RawHeader, name) != "" {
			return true
		}
	}
	return false
}
