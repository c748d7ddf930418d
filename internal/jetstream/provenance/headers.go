package provenance

import (
	"fmt"
	"strings"

	"github.com/streamreplicator/sr/connector"
)

// Headers that sr adds to some copies.
const (
	// MsgIDHeader holds the publisher's Nats-Msg-Id.
	MsgIDHeader = "Choria-SR-Msg-Id"
	// InertPrefix goes before the name of a header that the target would act on.
	InertPrefix = "Choria-SR-Orig-"
	// KeyHeader and OpHeader give the key, and say "delete", for a source that is not a stream.
	KeyHeader = "Choria-SR-Key"
	OpHeader  = "Choria-SR-Op"
)

// HeaderRules say which of a publisher's headers may act on the target.
// The zero value lets none.
type HeaderRules struct {
	KeepMsgID bool
	// TTL and Rollup are set when the target allows them; it would refuse the message otherwise.
	TTL, Rollup bool
	// RollupAll lets a message wipe the whole target, other writers' data too.
	RollupAll bool
}

// Translate adds to dst the headers that the copy of a message has for src.
// It shares src's value slices, clipped so that appending leaves src as it was.
func (r HeaderRules) Translate(dst, src connector.Header) {
	for name, values := range src {
		if name = r.rename(name, values); name == "" {
			continue
		}
		if earlier, ok := dst[name]; ok {
			// Both the header and its renamed form, from an earlier hop, are there.
			dst[name] = append(earlier, values...)
			continue
		}
		dst[name] = values[:len(values):len(values)]
	}
}

// rename gives a header's name in the copy, or "" to leave it out.
func (r HeaderRules) rename(name string, values []string) string {
	rest, ok := strings.CutPrefix(name, "Nats-")
	if !ok {
		return escapeName(name)
	}
	acts := true
	switch rest {
	case "Request-Info", "Required-Api-Level":
		return ""
	case "Msg-Id":
		if !r.KeepMsgID {
			return MsgIDHeader
		}
	case "TTL":
		acts = r.TTL
	case "Rollup":
		acts = r.Rollup && len(values) > 0 && (strings.EqualFold(values[0], "sub") || r.RollupAll)
	case "Incr", "Counter-Sources", "Stream-Source",
		"Stream", "Subject", "Sequence", "Time-Stamp", "Last-Sequence", "Num-Pending":
		acts = false
	default:
		// Conditions and batch control were for the first write alone. One
		// Nats-Expected-Last-Msg-Id that fails stops a replicated stream for good.
		if strings.HasPrefix(rest, "Expected-") || strings.HasPrefix(rest, "Batch-") || strings.HasPrefix(rest, "Trace-") {
			return ""
		}
		acts = !strings.HasPrefix(rest, "Schedule")
	}
	if !acts {
		name = InertPrefix + name
	}
	return escapeName(name)
}

// sendable holds the bytes that nats.go allows in a header's name.
var sendable = func() (set [256]bool) {
	for c := '!'; c <= '~'; c++ {
		set[c] = !strings.ContainsRune(`"()/,:;<=>?@[\]{}`, c)
	}
	return set
}()

// escapeName percent-encodes what other clients may write in a name and nats.go may not.
func escapeName(name string) string {
	for i := range len(name) {
		if !sendable[name[i]] {
			escaped := []byte(name[:i])
			for _, c := range []byte(name[i:]) {
				if sendable[c] {
					escaped = append(escaped, c)
				} else {
					escaped = fmt.Appendf(escaped, "%%%02X", c)
				}
			}
			return string(escaped)
		}
	}
	return name
}

// DropRenamed removes the headers that translation made longer, from a copy that has no room for them.
func DropRenamed(header connector.Header) {
	for name := range header {
		if name == MsgIDHeader || strings.HasPrefix(name, InertPrefix) {
			delete(header, name)
		}
	}
}

// WireSize is the most that header takes of a message's size.
func WireSize(header connector.Header) int {
	if len(header) == 0 {
		return 0
	}
	size := len("NATS/1.0\r\n\r\n")
	for name, values := range header {
		for _, value := range values {
			size += len(name) + len(": \r\n") + len(value)
		}
	}
	return size
}
