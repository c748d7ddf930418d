package replicator

import "github.com/streamreplicator/sr/connector"

// Hooks let a program take part in one flow. Either may be nil.
type Hooks struct {
	// Map turns a message that the flow has selected into none, one or several.
	// It sees the source's subject; the flow's subject settings apply to its
	// results. It must give the same results each time that it sees a message,
	// or the guarantee does not hold, and must not change m's body or headers in place.
	Map func(m connector.Message) []connector.Message
	// Result hears what became of each message, in source order and one at a
	// time, just before the position passes it. While it runs, the flow copies on
	// until its buffer is full. After a crash or a fault it may not hear of the
	// last messages that were copied.
	Result func(Result)
}

// Result is what became of one message.
type Result struct {
	// Message is as it was given to the target, or as it was read if it was not.
	Message connector.Message
	Outcome Outcome
	// Err is why the target refused a message that was set aside.
	Err error
}

// Outcome is the fate of a message.
type Outcome string

// The outcomes of a message.
const (
	Copied   Outcome = "copied"
	Skipped  Outcome = "skipped"   // by sampling, by Map, or because it came from the target
	TooOld   Outcome = "too old"   // older than max_age
	SetAside Outcome = "set aside" // as a dead letter
)
