package replicator

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

// refusingSource refuses every login, and notes when.
type refusingSource struct{ logins []time.Time }

func (s *refusingSource) Open(context.Context) (connector.Reader, error) {
	s.logins = append(s.logins, time.Now())
	return nil, connector.ErrLogin
}

func TestAnElectedFlowBacksOffFromARefusedLogin(t *testing.T) {
	for name, term := range map[string]time.Duration{"in one term": 10 * time.Minute, "through short terms": 5 * time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				spec := flowSpec{config: config.Flow{Stream: "ORDERS"}, ballot: ballot{bucket: "LEADERS"}}
				f, err := newFlow(spec, &shared{log: slog.New(slog.DiscardHandler)})
				if err != nil {
					t.Fatal(err)
				}
				f.gate, f.share = make(gate, 1), f.buffer.Join()
				source := &refusingSource{}
				for range 10 * time.Minute / term {
					ctx, cancel := context.WithTimeout(t.Context(), term)
					if err := f.keepTrying(ctx, source, nil); !errors.Is(err, context.DeadlineExceeded) {
						t.Fatal(err)
					}
					cancel()
				}
				last := len(source.logins) - 1
				if gap := source.logins[last].Sub(source.logins[last-1]); gap < time.Minute || gap > 2*time.Minute || last > 20 {
					t.Errorf("it made %d logins, the last two %v apart", last+1, gap)
				}
			})
		})
	}
}
