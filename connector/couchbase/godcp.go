package couchbase

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
)

// goDCPName is in the keys of go-dcp's checkpoints, and names the extended attribute that holds each.
const goDCPName = "cbgo"

// goDCPPositions reads the checkpoints of go-dcp.
func (c *cluster) goDCPPositions(ctx context.Context) ([]position, error) {
	if c.settings.GoDCP.File == "" {
		return c.readGoDCPGroup(ctx)
	}
	positions, err := c.readGoDCPFile()
	if err != nil {
		return nil, fmt.Errorf("go_dcp.file %s: %w", c.settings.GoDCP.File, err)
	}
	return positions, nil
}

// goDCPIDs is [checkpoint.Prefixed] for a target that go-dcp has filled, under the bare keys.
func (c *cluster) goDCPIDs() map[string]bool {
	prefixed := map[string]bool{}
	for _, collection := range c.settings.Collections {
		prefixed[collection] = false
	}
	return prefixed
}

// readGoDCPFile reads a JSON object that has a checkpoint under the number of each vBucket that its writer read.
func (c *cluster) readGoDCPFile() ([]position, error) {
	text, err := os.ReadFile(c.settings.GoDCP.File)
	if err != nil {
		return nil, err
	}
	var saved map[int]json.RawMessage
	if json.Unmarshal(text, &saved) != nil || len(saved) == 0 {
		return nil, errors.New("it is not a checkpoint file of go-dcp")
	}
	positions := make([]position, c.vbuckets)
	for vbucket := range positions {
		if text, found := saved[vbucket]; found {
			if positions[vbucket], err = parseGoDCP(text, c.uuid); err != nil {
				return nil, fmt.Errorf("vBucket %d: %w", vbucket, err)
			}
		}
	}
	return positions, nil
}

// readGoDCPGroup reads a group's documents. It has none for a vBucket
// in which it has met nothing, so only a lack of all shows a wrong name.
func (c *cluster) readGoDCPGroup(ctx context.Context) ([]position, error) {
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
