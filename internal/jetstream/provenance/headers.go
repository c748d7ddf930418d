package provenance

import (
	"bytes"
	"strings"

	"github.com/streamreplicator/sr/internal/nats/header"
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
	// ChangeHeader names the batch that stored such a source's change, and the change's number in its attempt.
	ChangeHeader = "SR-Change"
)

// HeaderRules say which of a publisher's headers may act on the target.
// The zero value lets none.
type HeaderRules struct {
	KeepMsgID bool
	// TTL and Rollup are set when the target allows them; it would refuse the message otherwise.
	TTL, Rollup bool
	// RollupAll lets a message wipe the whole target, other writers' data too.
	RollupAll bool
	// Verbatim is for a replica. It keeps every header but those that only governed the first write.
	Verbatim bool
}

// Rename gives a header's name in the copy, or "" to leave it out.
func (r HeaderRules) Rename(name, value string) string {
	rest, ok := strings.CutPrefix(name, "Nats-")
	if !ok {
		return name
	}
	// Conditions and batch control were for the first write alone. One
	// Nats-Expected-Last-Msg-Id that fails stops a replicated stream for good.
	if strings.HasPrefix(rest, "Expected-") || strings.HasPrefix(rest, "Batch-") {
		return ""
	}
	if r.Verbatim && rest == "Stream-Source" { // a client may not publish it
		return ""
	}
	if r.Verbatim {
		return name
	}
	acts := true
	switch rest {
	case "Request-Info", "Required-Api-Level":
		return ""
	case "Msg-Id":
		if !r.KeepMsgID || value == "" {
			return MsgIDHeader
		}
	case "TTL":
		acts = r.TTL
	case "Rollup":
		acts = r.Rollup && (strings.EqualFold(value, "sub") || r.RollupAll)
	case "Incr", "Counter-Sources", "Stream-Source",
		"Stream", "Subject", "Sequence", "Time-Stamp", "Last-Sequence", "Num-Pending":
		acts = false
	default:
		if strings.HasPrefix(rest, "Trace-") {
			return ""
		}
		acts = !strings.HasPrefix(rest, "Schedule")
	}
	if !acts {
		return InertPrefix + name
	}
	return name
}

// appendTranslated appends a framed block without its last line end, with every byte as it was
// but for the headers that the rules rename or leave out. Without keepRenamed, it leaves out both.
func (r HeaderRules) appendTranslated(out, block []byte, keepRenamed bool) []byte {
	if len(block) == 0 {
		return append(out, header.Start...)
	}
	if !bytes.Contains(block, []byte("Nats-")) {
		return append(out, block[:len(block)-len(header.End)]...)
	}
	out = append(out, header.FirstLine(block)...)
	for line := range header.Lines(block) {
		name, value, hasColon := header.Split(line)
		if hasColon && bytes.HasPrefix(name, []byte("Nats-")) {
			renamed := r.Rename(string(name), string(value))
			if renamed == "" || renamed != string(name) && !keepRenamed {
				continue
			}
			out, line = append(out, renamed...), line[len(name):]
		}
		out = append(append(out, line...), header.End...)
	}
	return out
}
