package migrate

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// enoughLooks is how many of one writer's copies in a row must be, or not be, repeats for the rest to be taken as the same.
const enoughLooks = 16

// repeats finds the messages that the target has from the flow and from another writer too.
type repeats struct {
	// held has the source sequences that the flow has a copy of, and claimed those that other writers say they have copied.
	held, claimed seqSet
	// firstClaim and lastClaim are the target sequences between which those claims are.
	firstClaim, lastClaim uint64
}

// claim is what another writer's message says of its original in a stream with the source's name.
type claim struct {
	writer string
	seq    uint64
	// millis is the original's time, or 0 if the writer does not tell.
	millis int64
}

// claimsOf reads every hop of a replicator, and the header that the server puts on what it takes from a stream's sources.
func (v *verifier) claimsOf(m *connector.Message) (claims []claim) {
	for value := range header.Values(m.RawHeader, sourceName) {
		if fields := strings.Fields(string(value)); len(fields) == 5 && fields[0] == v.flow.Stream {
			seq, _ := strconv.ParseUint(fields[1], 10, 64)
			millis, _ := strconv.ParseInt(fields[4], 10, 64)
			claims = append(claims, claim{fields[2] + "/" + fields[3], seq, millis})
		}
	}
	fields := strings.Fields(header.Get(m.RawHeader, sourcedName))
	if len(fields) < 2 {
		return claims
	}
	if stream, _, _ := strings.Cut(fields[0], ":"); stream == v.flow.Stream {
		seq, _ := strconv.ParseUint(fields[1], 10, 64)
		claims = append(claims, claim{writer: "the stream's source " + fields[0], seq: seq})
	}
	return claims
}

// seeOthers counts a message that is not the flow's, and notes what it claims to be.
func (v *verifier) seeOthers(ctx context.Context, m *connector.Message) error {
	v.Unjudged[v.whoseIs(m)]++
	claims := v.claimsOf(m)
	if len(claims) == 0 {
		return nil
	}
	// Many sites may send a stream of one name. Where every hop has its stream's id, theirs are ruled out at once.
	count := func(name string) int { return len(slices.Collect(header.Values(m.RawHeader, name))) }
	if count(copyName) == count(sourceName) && count(sourcedName) == 0 {
		if had, err := v.origin.Had(ctx, m); !had {
			return err
		}
	}
	for _, c := range claims {
		if c.seq <= v.Through {
			v.claimed.add(c.seq)
			v.firstClaim, v.lastClaim = cmp.Or(v.firstClaim, m.Position.Seq), m.Position.Seq
		}
	}
	return nil
}

// findRepeats reads the other writers' messages again, if any of them may be of an original that the flow has copied too.
func (v *verifier) findRepeats(ctx context.Context) error {
	if !v.claimed.overlaps(v.held) {
		return nil
	}
	// streaks counts each writer's repeats in a row, or below zero its messages in a row that were none.
	streaks := map[string]int{}
	return v.target.scan(ctx, connector.Range{Filter: v.cover, From: v.firstClaim, Ahead: v.aheadAt(&v.target)}, v.lastClaim, func(m *connector.Message) error {
		if own, err := v.isOwn(ctx, m); own || err != nil {
			return err
		}
		for _, c := range v.claimsOf(m) {
			if !v.held.has(c.seq) {
				continue
			}
			repeated, err := v.isRepeat(ctx, m, c, streaks)
			if err != nil {
				return fmt.Errorf("source: %w", err)
			}
			if repeated {
				v.discount(v.whoseIs(m))
				v.add(Difference{Kind: Extra, SourceSeq: c.seq, TargetSeq: m.Position.Seq, Subject: m.Subject, Detail: "repeated: " + c.writer + " has copied it too"})
				break
			}
		}
		return nil
	})
}

func (v *verifier) isOwn(ctx context.Context, m *connector.Message) (bool, error) {
	if c := v.replays.CopyOf(m); c != nil && c.SourceID == v.sourceID {
		return true, nil
	}
	original, err := v.originalOf(ctx, m)
	return original > 0, err
}

func (v *verifier) isRepeat(ctx context.Context, m *connector.Message, c claim, streaks map[string]int) (bool, error) {
	// Sites may share their names, and a stream may have been recreated. The last hop's stream id tells those apart.
	const streamIDSize = 7
	ids := header.Last(m.RawHeader, copyName)
	writer := fmt.Sprint(c.writer, string(ids[:min(len(ids), streamIDSize)]), c.millis < v.source.info.Created.UnixMilli())
	streak := streaks[writer]
	if streak >= enoughLooks || streak <= -enoughLooks {
		return streak > 0, nil
	}
	original, err := v.source.Get(ctx, c.seq)
	if original == nil {
		return false, err
	}
	sameTime := c.millis == 0 || c.millis == original.Time.UnixMilli()
	sameBody := bytes.Equal(original.Data, m.Data) || v.bodyDifference(original, m, verbatim) == ""
	repeated := sameTime && sameBody && v.subjectDifference(original, m, byOldTool) == ""
	if repeated {
		streaks[writer] = max(streak, 0) + 1
	} else {
		streaks[writer] = min(streak, 0) - 1
	}
	return repeated, nil
}
