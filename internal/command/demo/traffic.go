package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	orderInterval = 10 * time.Millisecond
	ordersAtOnce  = 20
)

// publishOrders publishes made-up orders until ctx ends. The source has stored them all when it returns.
func publishOrders(ctx context.Context, source *site) error {
	regions := []string{"orders.eu", "orders.us", "orders.asia"}
	for number, tick := 0, time.Tick(orderInterval); ; {
		for range ordersAtOnce {
			number++
			order := fmt.Appendf(nil, `{"order":%d,"items":%d,"cents":%d}`, number, 1+rand.IntN(5), rand.IntN(50_000))
			if _, err := source.js.Publish(context.WithoutCancel(ctx), regions[number%len(regions)], order); err != nil {
				return fmt.Errorf("publishing order %d: %w", number, err)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}
