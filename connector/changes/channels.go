package changes

import (
	"context"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
)

// A row's "removed" lists the channels that the document has left, and not
// those that it is still in. Its body is no sign either: the server gives that to
// a user who may read it through any channel, even one that the flow does not read.

const (
	allChannels = "*"
	// lookAhead is how many rows are read at a time to find one.
	lookAhead = 20
)

// standing is how a row's revision stands to the flow's channels.
type standing uint8

const (
	inside standing = iota
	outside
	// overtaken means that a later revision has a row of its own, which settles the matter.
	overtaken
)

// narrows reports whether the flow may read fewer channels than its user can.
func (s *Settings) narrows() bool {
	return len(s.Channels) > 0 && !slices.Contains(s.Channels, allChannels)
}

// isWithheld reports whether the server has given a stub in place of a body that the user may not read.
func isWithheld(doc []byte) bool { return gjson.GetBytes(doc, "_removed").Bool() }

// standingOf may ask the server. If it gives inside, the row's body may still be withheld.
func (s *source) standingOf(ctx context.Context, r *row) (standing, error) {
	switch {
	case r.Revoked:
		return outside, nil
	case len(r.Removed) == 0 || !s.settings.narrows():
		return inside, nil
	}
	others := slices.DeleteFunc(slices.Clone(s.settings.Channels), func(name string) bool { return slices.Contains(r.Removed, name) })
	if len(others) == 0 || isWithheld(r.Doc) {
		return outside, nil
	}
	found, err := s.findInChannels(ctx, r, others)
	if err != nil {
		return outside, fmt.Errorf("find the channels of document %.200q: %w", r.ID, err)
	}
	return found, nil
}

// findInChannels looks for the document in the feed of those channels, at the place of its row.
func (s *source) findInChannels(ctx context.Context, r *row, channels []string) (standing, error) {
	q := s.query(normal, r.Seq.previous())
	q.setChannels(channels)
	q.IncludeDocs, q.Revocations, q.Limit = false, false, lookAhead
	found, isPast := outside, false
	for empty := 0; found == outside && !isPast && empty < emptyPagesAtEnd; {
		rows := 0
		end, err := s.readFeed(ctx, q, func(listed *row) error {
			rows++
			isPast = isPast || listed.Seq.place() > r.Seq.place()
			switch {
			case listed.ID != r.ID || !listed.isDocument() || found == inside:
			case listed.Changes[0].Rev == r.Changes[0].Rev:
				found = inside
			default:
				found = overtaken
			}
			return nil
		})
		switch {
		case err != nil:
			return outside, err
		case rows == 0:
			empty++
		case end.LastSeq == q.Since:
			return outside, errStuck(q.Since)
		default:
			q.Since, empty = end.LastSeq, 0
		}
	}
	return found, nil
}
