package couchbase

import (
	"context"
	"errors"
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
)

var _ connector.Checker = (*source)(nil)

// Check implements [connector.Checker]. It stops at the first failure, on which the rest depends.
func (s *source) Check(ctx context.Context) (findings []connector.Finding) {
	c := &cluster{source: s}
	defer c.close(ctx)
	for _, step := range append(c.steps(), step{"source checkpoints", c.checkCheckpoints}) {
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
	behind, err := c.behind(ctx, start.seqno)
	return fmt.Sprintf("can be read and written; at most %d changes are waiting to be copied", behind), err
}
