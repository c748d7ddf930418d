package driver

import (
	"context"
	"fmt"
	"time"

	"github.com/streamreplicator/sr/internal/jetstream/ingest"
)

// EndBatch ends another writer's batch, and waits until all that it took is stored.
// subject is any that the stream listens on. The stream may say nothing for timeout.
func EndBatch(ctx context.Context, link Link, id, subject string, replicated bool, timeout time.Duration) error {
	// The final ack goes to whoever sent the batch's last message, so it may be necessary to ask again.
	const askAgainAfter = 200 * time.Millisecond
	giveUpAt, caughtUp := link.Now().Add(timeout), false
	for askAt := link.Now(); ; {
		if !askAt.IsZero() && !link.Now().Before(askAt) {
			askAt = time.Time{}
			link.Publish(subject, ingest.EndRequest(id), nil, nil)
			if err := link.Send(); err != nil {
				return err
			}
		}
		deadline := giveUpAt
		if !askAt.IsZero() {
			deadline = askAt
		}
		events, err := link.Wait(ctx, deadline)
		if err != nil {
			return err
		}
		for _, event := range events {
			switch event := event.(type) {
			case ingest.Fault:
				if event.Subject == subject {
					return event.Err
				}
			case ingest.Reply:
				if ended, err := event.Ends(replicated); ended || err != nil {
					return err
				}
				askAt = link.Now().Add(askAgainAfter)
			}
		}
		switch {
		case link.Now().Before(giveUpAt):
		case caughtUp:
			return fmt.Errorf("%w for %v", ingest.ErrSilent, timeout)
		default: // other flows may have filled a thin link
			link.CatchUp(ctx)
			giveUpAt, caughtUp = link.Now().Add(timeout/3), true
		}
	}
}
