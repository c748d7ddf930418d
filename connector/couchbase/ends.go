package couchbase

import (
	"context"
	"fmt"

	"github.com/couchbase/gocbcore/v10"
	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/streamreplicator/sr/internal/base/backoff"
)

// This file asks where the vBuckets end. Each result is indexed by vBucket.

// askHighSeqnos gives those of the active vBuckets, or of one collection in them. One that is moving may be missing.
func (c *cluster) askHighSeqnos(ctx context.Context, filter *gocbcore.GetVbucketSeqnoFilterOptions) (map[int]uint64, error) {
	layout, err := c.dcp.ConfigSnapshot()
	if err != nil {
		return nil, err
	}
	nodes, err := layout.NumServers()
	if err != nil {
		return nil, err
	}
	highs := make(map[int]uint64, c.vbuckets)
	for node := 1; node <= nodes; node++ { // this request counts from 1
		entries, err := call(ctx, func(answer func([]gocbcore.VbSeqNoEntry, error)) (gocbcore.PendingOp, error) {
			return c.dcp.GetVbucketSeqnos(node, memd.VbucketStateActive, gocbcore.GetVbucketSeqnoOptions{FilterOptions: filter}, answer)
		})
		if err != nil {
			return nil, fmt.Errorf("ask for the high sequence numbers: %w", err)
		}
		for _, entry := range entries {
			highs[int(entry.VbID)] = max(highs[int(entry.VbID)], uint64(entry.SeqNo))
		}
	}
	return highs, nil
}

// highSeqnos is askHighSeqnos with none of the flow's vBuckets missing.
func (c *cluster) highSeqnos(ctx context.Context, filter *gocbcore.GetVbucketSeqnoFilterOptions) (map[int]uint64, error) {
	const tries = 5
	for try := 0; ; try++ {
		highs, err := c.askHighSeqnos(ctx, filter)
		if err != nil {
			return nil, err
		}
		missing := -1
		for _, vbucket := range c.own() {
			if _, found := highs[vbucket]; !found {
				missing = vbucket
			}
		}
		if missing < 0 {
			return highs, nil
		}
		if try == tries || backoff.Sleep(ctx, whileBusy.Delay(try)) != nil {
			return nil, fmt.Errorf("no node has an active copy of vBucket %d", missing)
		}
	}
}

// lastChanges gives the sequence number of the last change to any of the flow's collections.
func (c *cluster) lastChanges(ctx context.Context) (map[int]uint64, error) {
	last := make(map[int]uint64, c.vbuckets)
	for id := range c.collections {
		highs, err := c.highSeqnos(ctx, &gocbcore.GetVbucketSeqnoFilterOptions{CollectionID: id})
		if err != nil {
			return nil, err
		}
		for vbucket, high := range highs {
			last[vbucket] = max(last[vbucket], high)
		}
	}
	return last, nil
}

// presentEnds gives the positions at which start_at_end begins.
func (c *cluster) presentEnds(ctx context.Context) ([]position, error) {
	ends := make([]position, c.vbuckets)
	err := forEach(ctx, c.own(), func(ctx context.Context, vbucket int) (err error) {
		ends[vbucket].UUID, err = c.askHistory(ctx, vbucket)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("ask for the failover logs: %w", err)
	}
	highs, err := c.highSeqnos(ctx, nil)
	for vbucket := range ends {
		ends[vbucket] = ends[vbucket].at(highs[vbucket])
	}
	return ends, err
}

// askHistory gives the UUID of a vBucket's present history.
func (c *cluster) askHistory(ctx context.Context, vbucket int) (uint64, error) {
	log, err := call(ctx, func(answer func([]gocbcore.FailoverEntry, error)) (gocbcore.PendingOp, error) {
		return c.dcp.GetFailoverLog(uint16(vbucket), answer)
	})
	if err != nil {
		return 0, err
	}
	return presentHistory(log)
}

// behind counts the sequence numbers from where the flow stands in each vBucket to its last change.
func (c *cluster) behind(ctx context.Context, stands func(vbucket int) uint64) (count uint64, err error) {
	last, err := c.lastChanges(ctx)
	for _, vbucket := range c.own() {
		count += last[vbucket] - min(last[vbucket], stands(vbucket))
	}
	return count, err
}
