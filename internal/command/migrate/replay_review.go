package migrate

import (
	"context"
	"errors"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
)

// A target takes whatever comes last for the newest value of its key. So
// the source is asked about each letter just before it is sent, and again afterwards.

var errCannotTell = errors.New("the source can no longer show whether its key has changed since")

// review asks the source about letters of one origin. Those that it cannot tell of are [connector.Unknown], for the reason why.
func (r *replay) review(ctx context.Context, letters []deadletter.Letter) (recencies []connector.Recency, why error) {
	msgs := make([]*connector.Message, len(letters))
	for i, l := range letters {
		msgs[i] = new(l.Message())
	}
	recencies, err := r.askSource(ctx, letters[0].Origin(), msgs)
	if err != nil {
		return make([]connector.Recency, len(letters)), fmt.Errorf("source: %w", err)
	}
	return recencies, errCannotTell
}

func (r *replay) askSource(ctx context.Context, origin connector.Origin, msgs []*connector.Message) ([]connector.Recency, error) {
	if r.job.savedLetters {
		return nil, errors.New("it no longer holds the letters")
	}
	if r.flow.SourceSettings == nil {
		return r.history.review(ctx, origin, msgs)
	}
	source, err := r.job.source(r.job.env(&r.flow, true))
	if err != nil {
		return nil, err
	}
	if reviewer, ok := source.(connector.Reviewer); ok {
		return reviewer.Review(ctx, msgs)
	}
	return nil, errors.New("it cannot be asked whether a key has changed")
}

// targetKeepsNewer reports whether a letter is safe without the source's word: the target
// is a stream whose own copies were compared with it, or it goes by the versions of a plain stream.
func (r *replay) targetKeepsNewer(origin connector.Origin) bool {
	if r.flow.SourceSettings != nil {
		return false
	}
	return r.stream != nil || origin.Events && documentsOf(&r.flow, origin).Versioned
}

// sift reports the letters that must not be sent, and returns the rest.
func (r *replay) sift(ctx context.Context, letters []deadletter.Letter) (current []deadletter.Letter) {
	recencies, why := r.review(ctx, letters)
	for i, l := range letters {
		switch {
		case recencies[i] == connector.Superseded:
			r.report(l, Superseded, nil)
		case recencies[i] == connector.Unknown && !r.job.SendUnchecked && !r.targetKeepsNewer(l.Origin()):
			r.report(l, Unchecked, why)
		default:
			current = append(current, l)
		}
	}
	return current
}

// reportStored tells the fate of letters that the target has taken. A running flow may have written a newer value just before.
func (r *replay) reportStored(ctx context.Context, letters []deadletter.Letter) {
	if len(letters) == 0 {
		return
	}
	recencies, _ := r.review(ctx, letters) // the first review stands if this one fails
	for i, l := range letters {
		isVersioned := l.KeyVersion > 0 && documentsOf(&r.flow, l.Origin()).Versioned
		if recencies[i] == connector.Superseded && !isVersioned {
			r.report(l, Raced, nil)
		} else {
			r.report(l, Replayed, nil)
		}
	}
}
