package couchbase

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
)

// goDCPName is in the keys of go-dcp's checkpoints, and names the extended attribute that holds each.
const goDCPName = "cbgo"

// goDCPPositions reads a go-dcp group's checkpoints. It has none for a vBucket
// in which it has met nothing, so only a lack of all shows a wrong name.
func (c *cluster) goDCPPositions(ctx context.Context) ([]position, error) {
	group := c.settings.GoDCP.Group
	metadata, err := c.openKeyspace(ctx, c.settings.GoDCP.Keyspace)
	if err != nil {
		return nil, fmt.Errorf("go_dcp: %w", err)
	}
	positions := make([]position, c.vbuckets)
	var found atomic.Bool
	err = forEach(ctx, share{}.vbuckets(c.vbuckets), func(ctx context.Context, vbucket int) error {
		key := fmt.Sprintf("%s%s:%s:checkpoint:%d", connectorPrefix, goDCPName, group, vbucket)
		text, err := metadata.attribute(ctx, key, goDCPName)
		if text != nil {
			found.Store(true)
			positions[vbucket], err = parseGoDCP(text, c.uuid)
		}
		if err != nil {
			return fmt.Errorf("read %s in %s: %w", key, metadata.name, err)
		}
		return nil
	})
	if err == nil && !found.Load() {
		err = fmt.Errorf("%s holds no checkpoint of the go-dcp group %s; check the group, bucket, scope and collection under go_dcp", metadata.name, group)
	}
	return positions, err
}

func parseGoDCP(text []byte, bucketUUID string) (position, error) {
	var saved struct {
		BucketUUID string `json:"bucketUuid"`
		Checkpoint *struct {
			UUID     uint64 `json:"vbuuid"`
			Seqno    uint64 `json:"seqno"`
			Snapshot struct {
				Start uint64 `json:"startSeqno"`
				End   uint64 `json:"endSeqno"`
			} `json:"snapshot"`
		} `json:"checkpoint"`
	}
	switch err := json.Unmarshal(text, &saved); {
	case err != nil || saved.Checkpoint == nil:
		return position{}, errors.New("it is not a checkpoint of go-dcp")
	case saved.BucketUUID != "" && saved.BucketUUID != bucketUUID:
		return position{}, errors.New("it belongs to another bucket, or the bucket has been recreated")
	}
	c := saved.Checkpoint
	at := position{UUID: c.UUID, Seqno: c.Seqno, SnapshotStart: min(c.Snapshot.Start, c.Seqno), SnapshotEnd: max(c.Snapshot.End, c.Seqno)}
	if at.SnapshotStart == 0 && at.SnapshotEnd > at.Seqno {
		at.Settled = at.SnapshotEnd
	}
	return at, nil
}
