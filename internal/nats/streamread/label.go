package streamread

import (
	"context"
	"fmt"
)

// Label gives the feed's consumer one item of metadata, in place of any that it had.
func (f *Feed) Label(ctx context.Context, key, value string) error {
	info, err := f.stream.Consumer(ctx, f.consumer)
	if err != nil {
		return err
	} else if info == nil {
		return fmt.Errorf("%w: %s was deleted", ErrConsumerLost, f.consumer)
	}
	info.Config.Metadata = map[string]string{key: value}
	return f.stream.UpdateConsumer(ctx, info.Config)
}
