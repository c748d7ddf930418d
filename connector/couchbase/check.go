package couchbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/couchbase/gocbcore/v10"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
)

var _ connector.Checker = (*source)(nil)

// Check implements [connector.Checker]. It stops at the first failure, on which the rest depends.
func (s *source) Check(ctx context.Context) (findings []connector.Finding) {
	c := &cluster{source: s}
	defer c.close(ctx)
	steps := append(c.steps(), step{"source checkpoints", c.checkCheckpoints}, step{"source durability", c.checkDurability})
	if router, chooses := s.env.Flow.TargetSettings.(connector.Router); chooses {
		steps = append(steps, step{"destinations", func(context.Context) (string, error) { return s.route(router) }})
	}
	for _, step := range steps {
		found, err := step.run(ctx)
		if err != nil {
			return append(findings, finding.Failure(step.what, err, remedyFor(err)))
		}
		findings = append(findings, finding.OK(step.what, "%s", found))
	}
	return findings
}

func remedyFor(err error) string {
	switch {
	case isUnreachable(err):
		return "check source_url and source_tls.ca, and that this host can reach the data service on every node"
	case errors.Is(err, connector.ErrLogin):
		return "check the user and password in source_auth or source_url, and the user's roles"
	}
	return ""
}

func (c *cluster) checkCheckpoints(ctx context.Context) (string, error) {
	start, err := c.findStart(ctx)
	if err != nil {
		return "", err
	}
	if err := c.store().tryWriting(ctx); err != nil {
		return "", fmt.Errorf("write to %s: %w", c.store(), err)
	}
	if err := c.tryPositions(ctx, start); err != nil {
		return "", err
	}
	behind, err := c.behind(ctx, start.seqno)
	return fmt.Sprintf("can be read and written; at most %d changes are waiting to be copied", behind), err
}

// tryPositions fails if the server would refuse a stream, or roll one back so that the flow stops.
func (c *cluster) tryPositions(ctx context.Context, start *checkpoints) error {
	r := newReader(c, start)
	return forEach(ctx, c.own(), func(ctx context.Context, vbucket int) error {
		ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, errNoAnswer)
		defer cancel()
		f := &follower{reader: r, vbucket: vbucket, at: start.position(vbucket)}
		err := f.tryStreamAt(ctx, f.at.reached())
		switch rollback, mustRollBack := errors.AsType[gocbcore.DCPRollbackError](err); {
		case mustRollBack && min(uint64(rollback.SeqNo), f.at.Seqno) == 0 && !c.settings.AllowReread:
			err = errHistoryLost
		case err == nil, mustRollBack, hasMoved(err), isPassing(err):
			return nil
		case errors.Is(err, errNoAccess):
			return c.errNoDCPRole()
		}
		return fmt.Errorf("vBucket %d: %w", vbucket, err)
	})
}

// checkDurability waits for the last change of the busiest vBucket, as the flow would.
func (c *cluster) checkDurability(ctx context.Context) (string, error) {
	const timeout = 5 * time.Second
	last, err := c.lastChanges(ctx)
	if err != nil {
		return "", err
	}
	vbucket := slices.MaxFunc(c.own(), func(a, b int) int { return cmp.Compare(last[a], last[b]) })
	if last[vbucket] == 0 {
		return "not tried, since there are no documents yet", nil
	}
	uuid, err := c.askHistory(ctx, vbucket)
	if err == nil {
		_, err = c.awaitSafe(ctx, vbucket, uuid, last[vbucket], timeout)
	}
	if err != nil {
		return "", fmt.Errorf("vBucket %d: %w", vbucket, err)
	}
	return fmt.Sprintf("the last change of vBucket %d is %s on the active copy and every replica", vbucket, c.settings.HoldUntil), nil
}
