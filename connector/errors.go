package connector

import "errors"

// ErrEnd is what Read returns, unwrapped and with no messages, once a single
// pass has been given all its data. It is not io.EOF, which a closed connection
// gives too. A reader returns it only when the source has shown where its data ends.
var ErrEnd = errors.New("end of the source's data")

// ErrReopen ends an attempt that is in no trouble, as when the source's settings have been
// edited. The next attempt begins at once, and nothing is logged or counted.
var ErrReopen = errors.New("the ends have to be opened again")

// An end wraps these in the errors that it returns or reports, for the flow's
// status, metrics and retries. Any other error is simply retried.
var (
	// ErrUnreachable means that no connection could be made or kept.
	ErrUnreachable = errors.New("unreachable")
	// ErrLogin means that the end refused the credentials.
	ErrLogin = errors.New("login refused")
	// ErrRival means that another process is copying the same flow.
	ErrRival = errors.New("another process is copying this flow")
	// ErrFatal means that going on would lose data. The flow stops until it is
	// reloaded or restarted.
	ErrFatal = errors.New("cannot go on")
)
