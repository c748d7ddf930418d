package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/streamreplicator/sr/connector"
)

// The rows that a table brings when it is attached as a partition give no events, so they take a
// snapshot. Most new partitions are empty, and must not cost one. An attachment is known by the
// transaction that made it, which also shows a partition that was detached and has come back.

const newAttachmentQuery = `
select exists (select from pg_inherits where inhparent = any ($1) and xmin::text::int8 <> all ($2))`

func (t table) family() []uint32 { return append([]uint32{t.oid}, t.partitions...) }

// requireSamePartitions asks for a new attempt if a partition has been attached.
func (c catalog) requireSamePartitions(ctx context.Context, tables []table) error {
	var families []uint32
	known := []int64{}
	for _, t := range tables {
		if t.partitioned {
			families = append(families, t.family()...)
			known = append(known, t.attachments...)
		}
	}
	if len(families) == 0 {
		return nil
	}
	var hasNew bool
	err := c.QueryRow(ctx, newAttachmentQuery, families, known).Scan(&hasNew)
	switch {
	case err != nil:
		return fmt.Errorf("look up the partitions: %w", classify(err))
	case hasNew:
		return connector.ErrReopen
	}
	return nil
}

// withAttachedRows returns the tables that have got rows by an attachment since the record was saved.
func (c catalog) withAttachedRows(ctx context.Context, v survey) (grown []table, err error) {
	for _, t := range v.tables {
		was, known := v.record.Tables[t.quoted()]
		fresh := slices.DeleteFunc(slices.Clone(t.attachments), func(xid int64) bool { return slices.Contains(was.Attachments, xid) })
		if !known || was.OID != t.oid || len(fresh) == 0 || !t.readable || !t.reachable {
			continue
		}
		hasRows, err := c.hasRowsFromBefore(ctx, t, fresh)
		if err != nil {
			return nil, fmt.Errorf("look for rows in the new partitions of table %s: %w", t, classify(err))
		}
		if hasRows {
			grown = append(grown, t)
		}
	}
	return grown, nil
}

// olderRowsQuery gives, for each partition, a condition for the rows that may be from before its attachment.
// The partition is read through its table, since that is what the role has been granted.
//
// Within the attaching transaction, cmin orders the commands. It proves nothing if it is 0, as
// recovery leaves it, or if the row has an xmax: an update that was rolled back has overwritten it.
const olderRowsQuery = `
select format('(%s) and (age(xmin) > age(%L::xid) or xmin = %2$L::xid and not (%s > 0 and cmin::text::int8 > %3$s and xmax = 0))',
  coalesce(pg_get_partition_constraintdef(inhrelid), 'true'), xmin, cmin)
from pg_inherits where inhparent = any ($1) and xmin::text::int8 = any ($2)`

// searchLimits end the search well within queryLimit.
const searchLimits = "set local lock_timeout = '5s'; set local statement_timeout = '15s'"

// hasRowsFromBefore says yes if the partitions are too large to tell in time.
func (c catalog) hasRowsFromBefore(ctx context.Context, t table, attachments []int64) (found bool, err error) {
	err = pgx.BeginFunc(ctx, c, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, searchLimits); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, olderRowsQuery, t.family(), attachments) // the rows have the error too
		conditions, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil || len(conditions) == 0 {
			return err
		}
		query := t.selectFrom(nil, "("+strings.Join(conditions, " or ")+")")
		return tx.QueryRow(ctx, "select exists ("+query+")").Scan(&found)
	})
	const queryCanceled = "57014"
	if refusal, refused := errors.AsType[*pgconn.PgError](err); refused && refusal.Code == queryCanceled {
		return true, nil
	}
	return found, err
}
