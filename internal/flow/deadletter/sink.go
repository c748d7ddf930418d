package deadletter

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// store is a place for encoded letters.
type store interface {
	// put returns once the letter is durable. id is the same for each copy of it.
	put(ctx context.Context, id digest, letter []byte) error
	// each gives the letters that were there when it began, and a name for the place of each.
	each(ctx context.Context, visit func(place string, letter []byte) error) error
}

type digest [16]byte

func digestOf(data []byte) digest {
	sum := sha256.Sum256(data)
	return digest(sum[:])
}

// fingerprint tells a letter from those of every other message, flow and site.
func (l Letter) fingerprint() digest {
	return digestOf(fmt.Appendf(nil, "%q%q%q%q", l.Site, l.Flow, l.Stream, l.ID))
}

var errNoPlace = errors.New("the flow has no dead_letter setting")

func storeOf(flow *config.Flow, pool *natsconn.Pool) store {
	switch {
	case flow.DeadLetter == nil:
		return nil
	case flow.DeadLetter.File != "":
		return file(flow.DeadLetter.File)
	}
	return newStream(flow, pool)
}

// Sink stores one flow's dead letters. It is safe for concurrent use, and holds
// nothing open between calls.
type Sink struct{ store store }

// NewSink starts nothing. It needs pool only for a dead_letter subject.
func NewSink(flow *config.Flow, pool *natsconn.Pool) *Sink {
	return &Sink{store: storeOf(flow, pool)}
}

// Put returns nil only once the letter is durable.
func (s *Sink) Put(ctx context.Context, l Letter) error {
	if s.store == nil {
		return errNoPlace
	}
	encoded, err := l.MarshalJSON()
	if err == nil {
		err = s.store.put(ctx, l.fingerprint(), encoded)
	}
	if err != nil {
		return fmt.Errorf("store a dead letter: %w", err)
	}
	return nil
}

// Each visits a flow's letters, oldest first and each once, until visit returns
// an error. Where sites share a place, it gives those of every site's flow of
// this name and stream. An entry that is no letter does not hide those behind
// it: Each reports it at the end.
func Each(ctx context.Context, flow *config.Flow, pool *natsconn.Pool, visit func(Letter) error) error {
	from := storeOf(flow, pool)
	if from == nil {
		return errNoPlace
	}
	return eachOnce(ctx, from, func(l *Letter) bool { return l.Flow == flow.Name && subjects.MatchName(flow.Stream, l.Stream) }, visit)
}

// EachInFile is [Each] for all the letters of a file, whatever their flows.
func EachInFile(ctx context.Context, path string, visit func(Letter) error) error {
	return eachOnce(ctx, file(path), func(*Letter) bool { return true }, visit)
}

func eachOnce(ctx context.Context, from store, wanted func(*Letter) bool, visit func(Letter) error) error {
	seen := map[digest]bool{}
	var damaged int
	var firstDamage error
	err := from.each(ctx, func(place string, encoded []byte) error {
		var l Letter
		if err := l.UnmarshalJSON(encoded); err != nil {
			damaged++
			if damaged == 1 {
				firstDamage = fmt.Errorf("%s: %w", place, err)
			}
			return nil
		}
		if !wanted(&l) || seen[l.fingerprint()] {
			return nil
		}
		seen[l.fingerprint()] = true
		return visit(l)
	})
	if err == nil && damaged > 0 {
		return fmt.Errorf("%d of the dead letters cannot be read; the first is %w", damaged, firstDamage)
	}
	return err
}
