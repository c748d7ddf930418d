package postgres

import (
	"context"
	"fmt"

	"github.com/streamreplicator/sr/connector"
)

// Drop removes what a retired flow has on the server: its slot, and its
// publication unless somebody else made that. It refuses while the slot is being
// read. It names what it removed, or with env.DryRun what it would remove.
func (s *Settings) Drop(ctx context.Context, env connector.Env) (dropped []string, err error) {
	src, err := s.newSource(env)
	if err != nil {
		return nil, err
	}
	db, err := src.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer db.close()
	slot, err := src.findSlot(ctx, db)
	if err != nil {
		return nil, err
	}
	publication, err := src.findPublication(ctx, db)
	switch {
	case err != nil:
		return nil, err
	case slot.exists && !slot.fits:
		return nil, src.verify(slot, publication)
	case slot.reader != 0:
		return nil, fmt.Errorf("slot %s is in use by server process %d: stop the flow on every node first", src.slot, slot.reader)
	}

	object, _, err := src.findLargeObject(ctx, db)
	if err != nil {
		return nil, err
	}

	// The publication goes last: until then it keeps a flow that starts again from passing over the gap.
	for _, step := range []struct {
		due             bool
		what, statement string
	}{
		{slot.exists, "slot " + src.slot, "select pg_drop_replication_slot(" + quoteText(src.slot) + ")"},
		{slot.snapshotDue, "slot " + src.slot + snapshotSuffix, "select pg_drop_replication_slot(" + quoteText(src.slot+snapshotSuffix) + ")"},
		{object != 0, fmt.Sprint("large object ", object), fmt.Sprintf("BEGIN READ WRITE; select lo_unlink(%d); COMMIT", object)},
		{publication.ours, "publication " + src.publication, "DROP PUBLICATION " + quoteName(src.publication)},
	} {
		if !step.due {
			continue
		}
		if !env.DryRun {
			if _, err := db.Exec(ctx, step.statement); err != nil {
				return dropped, fmt.Errorf("drop %s: %w", step.what, classify(err))
			}
		}
		dropped = append(dropped, step.what)
	}
	if env.DryRun {
		return dropped, nil
	}
	return dropped, src.removeRecordFile()
}
