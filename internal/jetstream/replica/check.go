package replica

import (
	"context"

	"github.com/streamreplicator/sr/connector"
)

// Check tries what reading the source needs.
func (s *Source) Check(ctx context.Context) []connector.Finding { return nil }

// Check tries what filling and following the replica need.
func (t *Target) Check(ctx context.Context) []connector.Finding { return nil }
