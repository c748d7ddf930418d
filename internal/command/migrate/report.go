package migrate

import "slices"

// maxShown is how many differences a report describes. It counts them all.
const maxShown = 20

// Report is what verifying one flow found.
type Report struct {
	Name
	TargetStream string `json:"target_stream,omitempty"`
	// Error is why the flow could not be verified. The counts are then incomplete.
	Error string `json:"error,omitempty"`
	// NotApplicable is why there is nothing to verify.
	NotApplicable string `json:"not_applicable,omitempty"`

	// Through is the source's last sequence when verifying began.
	Through uint64 `json:"through"`
	Matched uint64 `json:"matched"`
	Missing uint64 `json:"missing"`
	Extra   uint64 `json:"extra"`
	Altered uint64 `json:"altered"`
	// Differences are the first of them.
	Differences []Difference `json:"differences"`
	// Unjudged counts the messages that were neither proved nor found wanting.
	Unjudged map[Reason]uint64 `json:"unjudged"`
}

// Differs reports whether the target does not hold what the flow selects.
func (r *Report) Differs() bool { return r.Missing+r.Extra+r.Altered > 0 }

// Difference is one message that is not on the target as it should be.
type Difference struct {
	Kind      Kind   `json:"kind"`
	SourceSeq uint64 `json:"source_sequence"`
	// TargetSeq is 0 for a missing message.
	TargetSeq uint64 `json:"target_sequence,omitempty"`
	Subject   string `json:"subject"`
	Detail    string `json:"detail,omitempty"`
}

// Kind is what is wrong with a message.
type Kind string

// The kinds of difference.
const (
	Missing Kind = "missing"
	Extra   Kind = "extra"
	Altered Kind = "altered"
)

// Reason is why a message was not judged.
type Reason string

// The reasons for a source message without a copy, then those for a message of the target.
const (
	sampled       Reason = "sampled out"
	tooOld        Reason = "older than max_age"
	beforeStart   Reason = "from before the flow's start"
	cameFromThere Reason = "came from the target"
	scheduled     Reason = "a schedule, which stays in the source's queue"
	expired       Reason = "expired at the target"
	consumed      Reason = "may have been consumed at the target"
	replaced      Reason = "replaced at the target"
	removed       Reason = "removed from the source while verifying"

	gone               Reason = "expired or removed at the source"
	earlierIncarnation Reason = "copied before the source was recreated"
	otherFlow          Reason = "copied from this source by another flow"
	otherWriter        Reason = "from other writers"
	misplaced          Reason = "order, of copies with no room for a mark"
	replayed           Reason = "order, of replayed dead letters"
	oldHeaders         Reason = "headers, of copies by Choria Stream Replicator"
	transformed        Reason = "subjects, which the target transforms"
)

func (r *Report) add(d Difference) {
	switch d.Kind {
	case Missing:
		r.Missing++
	case Extra:
		r.Extra++
	case Altered:
		r.Altered++
	}
	if len(r.Differences) < maxShown {
		r.Differences = append(r.Differences, d)
	}
}

// found takes back that a message is missing.
func (r *Report) found(seq uint64) {
	r.Missing--
	r.Differences = slices.DeleteFunc(r.Differences, func(d Difference) bool { return d.Kind == Missing && d.SourceSeq == seq })
}

// discount takes back one message that was not judged.
func (r *Report) discount(why Reason) {
	if r.Unjudged[why]--; r.Unjudged[why] == 0 {
		delete(r.Unjudged, why)
	}
}
