package streamlog

import (
	"context"

	"github.com/streamreplicator/sr/connector"
)

// A search that expects to end soon starts with a short stretch. One that has to read everything starts with the longest.
const (
	// FewSequences are read one by one, with no consumer.
	FewSequences   = 8
	ShortStretch   = 512
	LongestStretch = 1 << 20
)

// Backwards reads headers from sequence High down to Low, in stretches that grow eightfold.
// Within a stretch it reads forwards, which is the only way that a server offers.
type Backwards struct {
	Filter    string
	Low, High uint64
	// Stretch is the length of the first one.
	Stretch uint64
	Visit   func(*connector.Message) error
	// Enough is asked before each stretch.
	Enough func() (bool, error)
}

// Scan is [connector.Log.Scan].
type Scan func(ctx context.Context, r connector.Range, last uint64, visit func(*connector.Message) error) error

// Run reads until Enough says so, or nothing is left.
func (b Backwards) Run(ctx context.Context, scan Scan) error {
	low := max(b.Low, 1)
	for high, length := b.High, b.Stretch; ; length = min(max(8*length, ShortStretch), LongestStretch) {
		if enough, err := b.Enough(); enough || err != nil || high < low {
			return err
		}
		from := high + 1 - min(length, high+1-low)
		if err := scan(ctx, connector.Range{Filter: b.Filter, From: from, HeadersOnly: true}, high, b.Visit); err != nil {
			return err
		}
		high = from - 1
	}
}
