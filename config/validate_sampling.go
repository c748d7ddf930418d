package config

import (
	"cmp"
	"strings"
)

const defaultMaxSenders = 5_000_000

// sampling refuses a flow that is half set up to sample: it would copy everything.
func (f flowCheck) sampling() {
	senderKeys := []string{"inspect_field", "inspect_header", "inspect_subject_token"}
	senders := f.given(senderKeys...)
	if len(senders) > 1 {
		f.mistake(senders[1], "cannot be used with %s: only one of them can name the sender", senders[0])
	}
	if f.InspectSubjectToken < -1 {
		f.mistake("inspect_subject_token", "counts from 1, or is -1 for the whole subject")
	}
	if f.InspectHeader != "" && !headerName.MatchString(f.InspectHeader) {
		f.mistake("inspect_header", "is not a valid name for a header")
	}
	if f.MaxSenders < 0 {
		f.mistake("max_senders", "must be at least 1")
	}
	if f.Advisory != nil && *f.Advisory == (Advisory{}) && !f.unread("advisory.subject") {
		f.Advisory = nil
	}
	if f.Advisory != nil {
		f.Advisory.validate(within(f.mistake, "advisory"))
	}

	if !f.Samples() {
		if f.unread("inspect_duration") {
			return
		}
		for _, key := range append(senders, f.given("inspect_force_field", "warn_duration", "size_trigger", "max_senders", "advisory")...) {
			f.mistake(key, "has no effect without inspect_duration, which turns sampling on")
		}
		return
	}
	if len(senders) == 0 && !f.unread(senderKeys...) {
		f.mistake("inspect_duration", "needs one of %s to name the sender", strings.Join(senderKeys, ", "))
	}
	f.WarnDuration = cmp.Or(f.WarnDuration, f.InspectDuration/2)
	if f.WarnDuration > f.InspectDuration {
		f.mistake("warn_duration", "must not be above inspect_duration (%v), after which a silent sender is forgotten", f.InspectDuration)
	}
	f.MaxSenders = cmp.Or(f.MaxSenders, defaultMaxSenders)
	if f.site.StateStore != "" && len(f.Stream+"_"+f.Name+".json") > maxName {
		f.mistake("name", "is too long, with the stream's, to name a state file")
	}
}

func (a *Advisory) validate(mistake Report) {
	if a.Subject == "" {
		mistake("subject", "is required")
		return
	}
	validatePublishSubject(within(mistake, "subject"), a.Subject)
}
