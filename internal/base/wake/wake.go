// Package wake lets one goroutine tell another to look at shared state again.
package wake

// Signal is received from by the goroutine that waits. Raising it never blocks,
// and any number of raises before a receive count as one.
type Signal chan struct{}

// New returns a signal that is not raised.
func New() Signal { return make(Signal, 1) }

// Raise wakes the waiter, now or when it next waits.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
