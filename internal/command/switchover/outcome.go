package switchover

import (
	"errors"
	"fmt"
	"slices"
)

// Action is what a command does with a stream.
type Action string

// The actions.
const (
	Promote Action = "promote"
	// Refill is a promotion that fills the stream again whole.
	Refill Action = "refill"
	Demote Action = "demote"
	// Keep leaves a stream that is as the command would make it.
	Keep   Action = "keep"
	Refuse Action = "refuse"
)

// Outcome is the plan for one stream, and then what has come of it.
type Outcome struct {
	Stream string `json:"stream"`
	Flow   string `json:"flow"`
	Action Action `json:"action"`
	// Messages, LastSequence and Consumers are what the target has, or is to have.
	Messages     uint64 `json:"messages"`
	LastSequence uint64 `json:"last_sequence"`
	Consumers    int    `json:"consumers"`
	// StaleSeconds is the age of a replica's last message, where it is promoted without its source.
	StaleSeconds float64 `json:"stale_seconds,omitempty"`
	// Saved counts the messages that a demotion saves.
	Saved uint64 `json:"saved,omitempty"`

	Warnings []string `json:"warnings,omitempty"`
	// Stranded words what has happened at the source and not at the promoted stream.
	Stranded []string `json:"stranded,omitempty"`
	// Error is why the stream was refused, or why its action failed.
	Error string `json:"error,omitempty"`
	Done  bool   `json:"done"`
}

func (o *Outcome) warn(warnings ...string) {
	for _, warning := range warnings {
		if !slices.Contains(o.Warnings, warning) {
			o.Warnings = append(o.Warnings, warning)
		}
	}
}

func (o *Outcome) fail(err error) {
	if err != nil && o.Error == "" {
		o.Error = err.Error()
	}
}

func (o *Outcome) refuse(err error) {
	if err != nil {
		o.Action = Refuse
		o.fail(err)
	}
}

// verdict is nil only if no stream has an error or anything stranded. The outcomes have the details.
func verdict(outcomes []*Outcome) error {
	var failed, stranded []*Outcome
	for _, o := range outcomes {
		if o.Error != "" {
			failed = append(failed, o)
		}
		if len(o.Stranded) > 0 {
			stranded = append(stranded, o)
		}
	}
	var errs []error
	if len(failed) > 0 {
		errs = append(errs, fmt.Errorf("%s: %s", nameFirst(failed), failed[0].Error))
	}
	if len(stranded) > 0 {
		errs = append(errs, fmt.Errorf("%s: the source has moved, and this is stranded there: %s. Stop its applications; sr demote saves the messages",
			nameFirst(stranded), stranded[0].Stranded[0]))
	}
	return errors.Join(errs...)
}

func nameFirst(outcomes []*Outcome) string {
	if len(outcomes) == 1 {
		return outcomes[0].Stream
	}
	return fmt.Sprintf("%d streams, the first being %s", len(outcomes), outcomes[0].Stream)
}
