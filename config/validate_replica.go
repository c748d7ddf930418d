package config

import "fmt"

// replica refuses every setting that would make a replica differ from its source.
func (f flowCheck) replica() {
	if !f.Replica {
		if f.FollowDeletes != nil && !f.unread("replica") {
			f.mistake("follow_deletes", "has no effect without replica: true")
		}
		return
	}
	if f.SourceSettings != nil || f.TargetSettings != nil {
		f.mistake("replica", "needs a JetStream stream at both ends")
		return
	}
	refuse := func(because string, keys ...string) {
		for _, key := range f.given(keys...) {
			f.mistake(key, "cannot be used with replica: true, since a replica %s", because)
		}
	}
	refuse("holds every message of its source",
		"filter_subject", "partitions", "start_at_end", "start_sequence", "start_delta", "start_time", "max_age", "dead_letter",
		"inspect_field", "inspect_header", "inspect_subject_token", "inspect_force_field", "inspect_duration",
		"warn_duration", "size_trigger", "max_senders", "advisory")
	refuse("has its source's subjects and headers", "target_subject_prefix", "target_subject_remove", "rollup_all", "keep_msg_id")
	refuse("has its source's settings", "target_max_age", "target_max_bytes", "target_retention")
	refuse("is always made by sr", "no_target_create")
	refuse("is its own position, and needs no consumer on its source", "ephemeral")
	if f.TargetStream != "" && f.TargetStream != f.Stream {
		refuse("has its source's name", "target_stream")
	}
}

// claimReplica makes sure that no other flow writes the same replica.
func (f flowCheck) claimReplica(claimed map[string]string, path string) {
	if !f.Replica {
		return
	}
	replica := fmt.Sprintf("replica %s at %s %v %v %p", f.Stream, f.TargetURL, f.TargetTLS, f.TargetChoria, f.TargetServer)
	if other, taken := claimed[replica]; taken {
		f.mistake("replica", "%s writes the same replica, which can have only one source and one flow", other)
		return
	}
	claimed[replica] = path
}
