package replicator

// end is one of a flow's two.
type end int

const (
	sourceEnd end = iota
	targetEnd
)

func (e end) String() string { return [...]string{"source", "target"}[e] }

// endError is a fault at one end.
type endError struct {
	end end
	err error
}

func (e *endError) Error() string { return e.end.String() + ": " + e.err.Error() }
func (e *endError) Unwrap() error { return e.err }
