package migrate

import (
	"cmp"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// How many flows or consumers are dealt with at once: many where that takes only round trips, and few where it may read a stream.
const asking, reading = 256, 16

// atOnce is the width of work that bounds its reading in some other way.
const atOnce = 512

// each calls do for every index below count, width at once, until one fails. It
// returns the error of the lowest index, so that every run names the same fault.
func each(width, count int, do func(i int) error) error {
	errs := make([]error, count)
	var group errgroup.Group
	group.SetLimit(width)
	var failed atomic.Bool
	for i := 0; i < count && !failed.Load(); i++ {
		group.Go(func() error {
			errs[i] = do(i)
			if errs[i] != nil {
				failed.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait()
	return cmp.Or(errs...)
}
