package couchbase

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/streamreplicator/sr/connector"
	flowstate "github.com/streamreplicator/sr/connector/checkpoint"
)

const formatVersion = 1

// checkpoint is what is saved for one group of vBuckets. It is stored data: its JSON names never change.
type checkpoint struct {
	Format int `json:"v"`
	// Collections has the ids of those that the positions hold for.
	Collections []uint32 `json:"collections"`
	// Positions and First are by vBucket, and leave out one that is at its beginning. First is where start_at_end began.
	Positions map[int]position `json:"positions"`
	First     map[int]position `json:"first,omitempty"`
	// Target names the incarnation of the stream that has the documents since then; "" for another kind of target.
	Target string `json:"target,omitempty"`
	// Destinations are the indices or topics that have them.
	Destinations flowstate.Destinations `json:"destinations,omitempty"`
	// Prefixed says, by a collection's name, whether that name is in the ids of its documents at the target.
	Prefixed map[string]bool `json:"prefixed,omitempty"`
	// Sending says that the target may have versions above those in Positions. It stays set after a crash.
	Sending bool `json:"sending,omitempty"`

	// unsaved says that the store has none, or one for other settings.
	unsaved bool
}

// checkpoints is indexed by group. Only the flow's own are filled in.
type checkpoints [groups]checkpoint

func (c *checkpoints) position(vbucket int) position { return c[groupOf(vbucket)].Positions[vbucket] }

func (c *checkpoints) seqno(vbucket int) uint64 { return c.position(vbucket).Seqno }

// findStart reads the flow's checkpoints, and makes up those that are missing. It changes nothing.
func (c *cluster) findStart(ctx context.Context) (*checkpoints, error) {
	var all checkpoints
	err := forEach(ctx, c.settings.share.groups(), func(ctx context.Context, group int) (err error) {
		if all[group], err = readCheckpoint(ctx, c.store(), group); err != nil {
			return fmt.Errorf("read checkpoint %d from %s: %w", group, c.store(), err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := c.fillMissing(ctx, &all); err != nil {
		return nil, err
	}
	for _, group := range c.settings.share.groups() {
		if err := cmp.Or(c.fitCollections(&all[group]), c.fitIDs(&all[group])); err != nil {
			return nil, err
		}
	}
	// If a CAS is out of order, its version depends on the changes before it, and a repeat may leave those out.
	// It would then lose to the older state that the target has from before the crash.
	now := versionAt(time.Now())
	for _, vbucket := range c.own() {
		if saved := &all[groupOf(vbucket)]; saved.Sending {
			saved.raiseVersion(vbucket, now)
		}
	}
	return &all, nil
}

func (c *checkpoint) raiseVersion(vbucket int, least uint64) {
	at := c.Positions[vbucket]
	at.Version = max(at.Version, least)
	c.Positions[vbucket] = at
}

func readCheckpoint(ctx context.Context, from store, group int) (checkpoint, error) {
	text, err := from.read(ctx, group)
	if text == nil || err != nil {
		return checkpoint{unsaved: true}, err
	}
	var saved checkpoint
	switch err := json.Unmarshal(text, &saved); {
	case saved.Format > formatVersion:
		return saved, fmt.Errorf("%w: it has format version %d, and this release reads only version %d; upgrade sr", connector.ErrFatal, saved.Format, formatVersion)
	case err != nil || saved.Format == 0 || saved.Positions == nil:
		return saved, fmt.Errorf("%w: it is damaged; delete it, and the flow will read its vBuckets as it does at a first start", connector.ErrFatal)
	}
	return saved, nil
}

// fillMissing gives the groups that have no checkpoint their first start.
func (c *cluster) fillMissing(ctx context.Context, all *checkpoints) (err error) {
	missing := slices.DeleteFunc(c.own(), func(vbucket int) bool { return !all[groupOf(vbucket)].unsaved })
	first := make([]position, c.vbuckets)
	var prefixed map[string]bool
	switch {
	case len(missing) == 0:
	case c.settings.GoDCP.isSet():
		first, err = c.goDCPPositions(ctx)
		prefixed = c.goDCPIDs()
	case c.env.Flow.StartAtEnd:
		first, err = c.presentEnds(ctx)
	}
	if err != nil {
		return err
	}
	for group := range all {
		if fresh := &all[group]; fresh.unsaved {
			fresh.Positions, fresh.First, fresh.Collections = map[int]position{}, map[int]position{}, c.collectionIDs()
			fresh.Prefixed = prefixed
		}
	}
	for _, vbucket := range missing {
		fresh, at := &all[groupOf(vbucket)], first[vbucket]
		if at.Seqno == 0 {
			continue
		}
		fresh.Positions[vbucket] = at
		if c.env.Flow.StartAtEnd { // what go-dcp has copied is part of what the target should have
			fresh.First[vbucket] = at
		}
	}
	return nil
}

func (c *cluster) collectionIDs() []uint32 { return slices.Sorted(maps.Keys(c.collections)) }

// fitCollections makes sure that a checkpoint is not taken for that of a collection which it has never read.
func (c *cluster) fitCollections(saved *checkpoint) error {
	wanted := c.collectionIDs()
	added := slices.IndexFunc(wanted, func(id uint32) bool { return !slices.Contains(saved.Collections, id) })
	switch {
	case added < 0:
	case c.settings.AllowReread:
		saved.rewind(usedTarget)
	default:
		return fmt.Errorf("%w: collection %s has been added to the flow or created again, so the flow would skip its existing documents; "+
			"give it a flow of its own, or set allow_reread to read every collection again", connector.ErrFatal, c.collections[wanted[added]])
	}
	saved.unsaved = saved.unsaved || !slices.Equal(saved.Collections, wanted)
	saved.Collections = wanted
	return nil
}

func (c checkpoint) encode() []byte {
	c.Format = formatVersion
	text, _ := json.Marshal(c) //nolint:errchkjson // numbers and a string
	return text
}
