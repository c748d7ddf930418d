package migrate

import (
	"slices"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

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

	// Replica says that the two streams were compared sequence by sequence.
	Replica bool `json:"replica,omitempty"`
	// Proof is zero unless a replica matches.
	Proof Proof `json:"-"`

	// Through is the source's last sequence when verifying began.
	Through uint64 `json:"through"`
	Matched uint64 `json:"matched"`
	Missing uint64 `json:"missing"`
	Extra   uint64 `json:"extra"`
	Altered uint64 `json:"altered"`
	// Differences are the first of them.
	Differences []Difference `json:"differences"`
	// Unfit says what keeps the target as a whole from standing in for the source.
	Unfit []string `json:"unfit,omitempty"`

	// Unjudged counts the messages that were neither proved nor found wanting. The next three add up to it.
	Unjudged map[Reason]uint64 `json:"unjudged"`
	// Dropped counts source messages whose copies the target's limits have dropped, where the user chose those limits.
	Dropped uint64 `json:"dropped_by_limits"`
	// Outlived counts copies whose originals the source no longer has.
	Outlived  uint64 `json:"originals_deleted"`
	NotJudged uint64 `json:"not_judged"`
}

func newReport(flow *config.Flow) Report {
	return Report{Name: nameOf(flow), TargetStream: flow.TargetStream, Differences: []Difference{}, Unjudged: map[Reason]uint64{}}
}

// conclude adds up the counts. err is why verifying stopped, or nil.
func (r *Report) conclude(err error) {
	for why, count := range r.Unjudged {
		switch why {
		case expired, replaced:
			r.Dropped += count
		case gone, earlierIncarnation:
			r.Outlived += count
		default:
			r.NotJudged += count
		}
	}
	// These reasons only say that a copy need not be there. A flow that has never copied anything would have them too.
	guessed := r.Unjudged[sampled] + r.Unjudged[tooOld] + r.Unjudged[beforeStart] + r.Unjudged[consumed]
	switch {
	case err != nil:
		r.Error = err.Error()
	case r.Matched == 0 && guessed > 0 && !r.Differs():
		r.Error = "nothing is proved: the target has no copy to compare with any of the source's messages"
	}
}

// Differs reports whether the target does not hold what the flow selects.
func (r *Report) Differs() bool { return r.Missing+r.Extra+r.Altered > 0 || len(r.Unfit) > 0 }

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
	r.Unjudged[why]--
	if r.Unjudged[why] == 0 {
		delete(r.Unjudged, why)
	}
}

// judge counts a copy that was compared. detail is how it differs, or "".
func (r *Report) judge(original, copied *connector.Message, detail string) {
	if detail == "" {
		r.Matched++
		return
	}
	r.add(Difference{Kind: Altered, SourceSeq: original.Position.Seq, TargetSeq: copied.Position.Seq, Subject: copied.Subject, Detail: detail})
}
