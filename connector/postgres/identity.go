package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/streamreplicator/sr/connector"
)

// A deletion or an update tells of the old row only what the replica identity
// holds. This file requires that to be enough to name the row's document.

// leaf is a table that holds rows: a plain one, or a partition.
type leaf struct {
	Name string
	// Full says that its replica identity is the whole row. Otherwise Identity has the columns, if it is usable.
	Full     bool
	Identity []string
	Logged   bool
	// Toasts says that it can store values out of line.
	Toasts bool
}

// lacks returns the first of columns whose old value the server does not send, or "".
func (l leaf) lacks(columns []string) string {
	if l.Full {
		return ""
	}
	return firstNotIn(columns, l.Identity)
}

func firstNotIn(names, others []string) string {
	for _, name := range names {
		if !slices.Contains(others, name) {
			return name
		}
	}
	return ""
}

// refusal is why the table's changes cannot be copied, or nil. published are the operations that it is published for.
func (t table) refusal(published operationSet, version int) error {
	if column := firstNotIn(t.key, t.columns); column != "" && slices.Contains(t.generated, column) {
		return fmt.Errorf("the key of table %s has the generated column %s, which is not published: "+
			"name another unique index with ALTER TABLE %s REPLICA IDENTITY USING INDEX", t, column, t.quoted())
	}
	// From version 18 the whole row is no identity if one of its columns is generated and not published.
	fullIsUsable := version < versionOfGeneratedColumns || firstNotIn(t.generated, t.columns) == ""
	for _, l := range t.leaves {
		identified := l.Full && fullIsUsable || len(l.Identity) > 0
		switch {
		case !l.Logged:
			return fmt.Errorf("table %s is unlogged, so its changes cannot be read: run ALTER TABLE %[1]s SET LOGGED", l.Name)
		case !identified && t.wants.changesRows():
			return fmt.Errorf("table %s has no usable replica identity, so publishing it would make the application's own updates and deletes fail: "+
				"give it a primary key that is not deferrable, or run ALTER TABLE %[1]s REPLICA IDENTITY FULL (DEFAULT if it has a key), "+
				"or set operations: [insert]", l.Name)
		case !identified && published.changesRows():
			return fmt.Errorf("table %s has no usable replica identity, and shares a publication with tables whose updates or deletes are read, "+
				"which would make its own fail: run ALTER TABLE %[1]s REPLICA IDENTITY FULL, or give it a flow of its own", l.Name)
		case t.wants.changesRows() && l.lacks(t.key) != "":
			return fmt.Errorf("the replica identity of partition %s lacks the column %s, which is in the key of table %s, so its deletions would name no row: "+
				"run ALTER TABLE %[1]s REPLICA IDENTITY FULL, or give it the same identity as the table", l.Name, l.lacks(t.key), t)
		case t.wants.delete && l.lacks(t.placing) != "":
			return fmt.Errorf("key_field or routing_field reads the column %s, whose old value table %s does not send, "+
				"so a row that is deleted or changes that column would leave its document behind: run ALTER TABLE %[2]s REPLICA IDENTITY FULL",
				l.lacks(t.placing), l.Name)
		}
	}
	return t.lookupRefusal()
}

// lookupRefusal is why the role could not look up rows, if the table's changes may call for that.
func (t table) lookupRefusal() error {
	leavesValuesOut := slices.ContainsFunc(t.leaves, func(l leaf) bool { return l.Toasts && !l.Full })
	var need, alternative string
	switch {
	case t.wants.delete && len(t.contested) > 0:
		need = "two rows of table %s can have one key, so sr has to look up which of them is left"
	case t.wants.update && leavesValuesOut:
		need = "an update of table %s can leave out a large value, which sr then has to look up"
		alternative = ", or give the table REPLICA IDENTITY FULL"
	default:
		return nil
	}
	switch {
	case !t.isSelectable():
		return fmt.Errorf(need+": grant the role SELECT on it and USAGE on its schema%s", t, alternative)
	case t.secured:
		return fmt.Errorf(need+", and row-level security may hide the row: give the role BYPASSRLS%s", t, alternative)
	}
	return nil
}

func (t table) isSelectable() bool { return t.reachable && firstNotIn(t.columns, t.selectable) == "" }

const primaryKeyOfC = `coalesce((select oid from pg_constraint where conrelid = c.oid and contype = 'p'), 0)`

// signatureOfC sums up the key and the replica identities of the table c and its partitions.
// Unlike pg_partition_tree it takes no locks, so it does not wait for an ALTER TABLE.
const signatureOfC = `
(with recursive members (oid) as (
    select c.oid union all select inhrelid from pg_inherits join members on inhparent = members.oid where c.relkind = 'p')
  select string_agg(distinct concat(m.oid = c.oid, m.relreplident, array(
      select concat(attname, atttypid, indimmediate) from pg_index join pg_attribute on attrelid = indrelid and attnum = any (indkey[0:indnkeyatts - 1])
      where indrelid = m.oid and case m.relreplident when 'i' then indisreplident else indisprimary end order by attname)), ' ')
    || ' ' || ` + primaryKeyOfC + `
  from members join pg_class m using (oid))`

const alteredQuery = `
select known.name, c.oid is null from unnest($1::oid[], $2::text[], $3::text[]) known (oid, name, signature)
left join pg_class c on c.oid = known.oid and (select nspname from pg_namespace where oid = relnamespace) || '.' || relname = known.name
where c.oid is null or known.signature <> ` + signatureOfC + ` limit 1`

// requireSame fails if a name now stands for another table or none, or a key has changed.
// A table that takes the place of a published one is not published, and the stream would just fall silent.
func (c catalog) requireSame(ctx context.Context, tables []table) error {
	var oids []uint32
	var names, signatures []string
	for _, t := range tables {
		oids = append(oids, t.oid)
		names = append(names, t.String())
		signatures = append(signatures, t.signature)
	}
	var name string
	var replaced bool
	switch err := c.QueryRow(ctx, alteredQuery, oids, names, signatures).Scan(&name, &replaced); {
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return fmt.Errorf("look up the tables: %w", classify(err))
	case replaced:
		return fmt.Errorf("table %s has been dropped or renamed", name)
	}
	return fmt.Errorf("the key or replica identity of table %s has changed: %w", name, connector.ErrReopen)
}
