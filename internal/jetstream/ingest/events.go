package ingest

// Event is something that has happened.
type Event interface{ event() }

// Queued adds messages to be written.
type Queued struct {
	Items []Item
	// Last says that no more will come until these are confirmed.
	Last bool
}

// Tick says that the machine's deadline has come.
type Tick struct{}

// Close asks for what was sent to be confirmed, and for nothing more to be sent.
type Close struct{}

// Surveyed answers a [Survey].
type Surveyed struct {
	// SubjectSeq is the last sequence on the oldest message's subject.
	SubjectSeq uint64
	// CheckedTo is the stream's last sequence, if Searched says that no competing copy lies below it.
	CheckedTo uint64
	Searched  bool
	// StoredAt, unless it is 0, is where the oldest message is stored already.
	StoredAt uint64
	Err      error
}

// Looked answers a [Look].
type Looked struct {
	// Batch is the one that was asked about.
	Batch string
	// TargetSeq is where its newest copy is, or 0. Seq and Part are that copy's place in the source.
	TargetSeq, Seq uint64
	Part           uint16
	// Searched says that the look went beyond one subject.
	Searched bool
	Err      error
}

// CaughtUp answers a [CatchUp].
type CaughtUp struct{}

// Fault ends the attempt.
type Fault struct {
	Err error
	// Subject, unless it is "", is all that the fault is about. The driver drops one for a subject that it has not used.
	Subject string
}

func (Queued) event()   {}
func (Tick) event()     {}
func (Close) event()    {}
func (Reply) event()    {}
func (Surveyed) event() {}
func (Looked) event()   {}
func (CaughtUp) event() {}
func (Fault) event()    {}
