package replica

import (
	js "github.com/nats-io/nats.go/jetstream"
)

// WouldDrop says why a promotion would remove messages from a replica, or gives "". The view need not have a source.
// A replica that follows its source's removals is within the source's limits, unless the preconditions
// that were stored with its copies have made it too large.
func WouldDrop(v View, keepsDeleted bool) string {
	state, _ := StateOf(&v.Replica.Config)
	if v.Source != nil {
		state.Settings = SettingsOf(v.Source)
	}
	settings, _ := state.Settings.Decode() // with none, there is no limit
	held := &v.Replica.State
	hasSurplus := keepsDeleted && held.Msgs > 0 && (v.Source == nil || removed(held) < removed(&v.Source.State))

	switch {
	case settings.MaxBytes > 0 && held.Bytes > uint64(settings.MaxBytes):
		return "they exceed max_bytes"
	case !hasSurplus:
		return ""
	case settings.MaxMsgs > 0 && held.Msgs > uint64(settings.MaxMsgs):
		return "they exceed max_msgs"
	case settings.MaxAge > 0 && v.Replica.TimeStamp.Sub(held.FirstTime) > settings.MaxAge:
		return "they are older than max_age"
	case settings.Retention != js.LimitsPolicy:
		return "a queue keeps only what its consumers have yet to acknowledge"
	}
	narrows := settings.MaxMsgsPerSubject > 0 && settings.MaxMsgsPerSubject < v.Replica.Config.MaxMsgsPerSubject
	mostOnOneSubject := held.Msgs - held.NumSubjects + 1
	if narrows && mostOnOneSubject > uint64(settings.MaxMsgsPerSubject) {
		return "they may exceed max_msgs_per_subject"
	}
	return ""
}
