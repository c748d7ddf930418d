package lanes

import (
	"fmt"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// This file tells a flow that keeps documents up to date from one that appends events.

// HasKey reports whether the settings put a key of their own in place of the source's.
func (s *Settings) HasKey() bool { return s.key().IsSet() }

// ReplacesDocuments reports whether one of the flow's messages can replace or delete another.
func (s *Settings) ReplacesDocuments(flow *config.Flow) bool {
	return s.HasKey() || readsDocuments(flow)
}

// readsDocuments reports whether the source has keys of its own, under which values are replaced and deleted.
func readsDocuments(flow *config.Flow) bool {
	if source, ok := flow.SourceSettings.(connector.Adder); ok {
		return !source.OnlyAdds()
	}
	kind, _ := subjects.Bucket(flow.Stream)
	return flow.SourceSettings != nil || kind == subjects.KeyValue
}

// RequireStableKey fails if a document of the source could move to another key, with no deletion under the old one.
func (s *Settings) RequireStableKey(flow *config.Flow) error {
	tracker, tracks := flow.SourceSettings.(connector.FieldTracker)
	var setting string
	switch {
	case s.KeyNeverChanges || !readsDocuments(flow):
		return nil
	case s.KeyField != "" && (!tracks || !tracker.TracksField(s.KeyField)):
		setting = "key_field"
	case s.KeyHeader != "" && flow.SourceSettings == nil: // only a mapping function gives a database's changes headers
		setting = "key_header"
	default:
		return nil
	}
	return fmt.Errorf("%w: this source does not tell the old value of %s, so a document whose value changes would stay in the target under its old key. "+
		"Remove %[2]s to use the source's own key, or set key_never_changes: true if the value never changes", connector.ErrFatal, setting)
}

// Refiller returns the reader if it should fill a recreated index or topic again, and nil otherwise.
// A plain stream's events are not sent again: deleting an index of those is how old ones are discarded.
func (s *Settings) Refiller(from connector.Reader) connector.Snapshotter {
	if from.Origin().Events && !s.HasKey() {
		return nil
	}
	source, _ := from.(connector.Snapshotter)
	return source
}
