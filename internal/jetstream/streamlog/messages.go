package streamlog

import (
	"context"
	"errors"
	"iter"

	"github.com/streamreplicator/sr/connector"
)

var errEnough = errors.New("enough")

// Messages is a scan up to sequence last as an iterator, so that two can be read side by side. Each message is valid until the next.
func Messages(ctx context.Context, log connector.Log, span connector.Range, last uint64) iter.Seq2[*connector.Message, error] {
	return func(yield func(*connector.Message, error) bool) {
		err := log.Scan(ctx, span, last, func(m *connector.Message) error {
			if !yield(m, nil) {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(nil, err)
		}
	}
}
