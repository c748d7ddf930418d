package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	defaultHeartbeat = 10 * time.Second
	leastHeartbeat   = time.Millisecond
	maxHeartbeats    = 10_000
	maxHeaders       = 100
)

func (c *Config) validateHeartbeats(mistake Report) {
	h := c.Heartbeats
	validateNATSEnd(within(mistake, "url"), h.Endpoint())
	inherit(&h.TLS, c.TLS, within(mistake, "tls"))
	inherit(&h.Choria, c.Choria, within(mistake, "choria"))
	if h.LeaderElection && isWord(c.Name) && !electionKey.MatchString("SR_"+c.Name+"_HB") {
		mistake("leader_election", "needs a top-level name of only letters, digits and - _ = / . since it goes in the election's key")
	}
	h.Interval = cmp.Or(h.Interval, defaultHeartbeat)
	validateHeartbeat(mistake, h.Interval, h.Headers)
	if len(h.Subjects) == 0 {
		mistake("subjects", "needs at least one subject")
	}
	if len(h.Subjects) > maxHeartbeats {
		mistake("subjects", "has more than %d entries", maxHeartbeats)
		return
	}
	for i := range h.Subjects {
		beat, mistake := &h.Subjects[i], within(mistake, item("subjects", i))
		if beat.Subject == "" {
			mistake("subject", "is required")
		} else {
			validatePublishSubject(within(mistake, "subject"), beat.Subject)
		}
		validateHeartbeat(mistake, cmp.Or(beat.Interval, defaultHeartbeat), beat.Headers)
		beat.Interval = cmp.Or(beat.Interval, h.Interval)
		if len(h.Headers) > 0 && len(h.Headers) <= maxHeaders {
			merged := maps.Clone(h.Headers)
			maps.Copy(merged, beat.Headers)
			beat.Headers = merged
		}
	}
}

func validateHeartbeat(mistake Report, interval time.Duration, headers map[string]string) {
	if interval < leastHeartbeat {
		mistake("interval", "must be at least %v", leastHeartbeat)
	}
	if len(headers) > maxHeaders {
		mistake("headers", "has more than %d entries", maxHeaders)
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if key := join("headers", showKey(name)); !headerName.MatchString(name) {
			mistake(key, "is not a valid name for a header")
		} else if strings.ContainsAny(headers[name], "\r\n") {
			mistake(key, "must be one line")
		}
	}
}
