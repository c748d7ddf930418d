package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/streamreplicator/sr/connector"
)

// publication is what the server has under the flow's publication name.
type publication struct {
	// oid is 0 if there is none.
	oid        uint32
	operations []string
	// tables are sorted.
	tables []uint32
	// memberships are the oids of their entries, in the same order.
	memberships []uint32
	// ours means that this flow made it, and so may change it.
	ours bool
	// record, in its comment, is the text of the flow's [record]; "" until
	// the slot is made. Unlike a slot, a publication survives a failover and a restore.
	record string
}

func (s *source) publicationComment() string {
	return "Made by sr for the replication slot " + s.slot + "."
}

const publicationQuery = `
select oid, coalesce(obj_description(oid, 'pg_publication'), ''),
  array_remove(array[case when pubinsert then 'insert' end, case when pubupdate then 'update' end,
    case when pubdelete then 'delete' end, case when pubtruncate then 'truncate' end], null),
  array(select prrelid from pg_publication_rel where prpubid = p.oid order by 1),
  array(select oid from pg_publication_rel where prpubid = p.oid order by prrelid)
from pg_publication p where pubname = $1`

func (s *source) findPublication(ctx context.Context, db catalog) (publication, error) {
	var p publication
	var comment string
	err := db.QueryRow(ctx, publicationQuery, s.publication).Scan(&p.oid, &comment, &p.operations, &p.tables, &p.memberships)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return p, fmt.Errorf("look up publication %s: %w", s.publication, classify(err))
	}
	p.ours = strings.HasPrefix(comment, s.publicationComment())
	if p.ours {
		_, p.record, _ = strings.Cut(comment, recordIntro)
	}
	return p, nil
}

// foreign reports whether somebody else made p.
func (p publication) foreign() bool { return p.oid != 0 && !p.ours }

func (p publication) carriesAllOf(earlier publication) bool {
	if p.foreign() && !isSubset(earlier.memberships, p.memberships) {
		return false
	}
	return p.oid == earlier.oid && slices.Equal(p.operations, earlier.operations) &&
		!slices.ContainsFunc(earlier.tables, func(oid uint32) bool { return !p.lists(oid) })
}

func isSubset(some, all []uint32) bool {
	all = slices.Sorted(slices.Values(all))
	return !slices.ContainsFunc(some, func(oid uint32) bool {
		_, found := slices.BinarySearch(all, oid)
		return !found
	})
}

// membership is the table's entry. One that is published with its whole schema or database has none, and gives its own oid.
func (p publication) membership(t table) uint32 {
	if i, listed := slices.BinarySearch(p.tables, t.oid); listed {
		return p.memberships[i]
	}
	return t.oid
}

func (p publication) lists(oid uint32) bool {
	_, listed := slices.BinarySearch(p.tables, oid)
	return listed
}

// lacks returns the tables that p does not list.
func (p publication) lacks(tables []table) []table {
	return slices.DeleteFunc(slices.Clone(tables), func(t table) bool { return p.lists(t.oid) })
}

// lapsed returns the tables and operations that the flow has been reading and p has stopped carrying.
// A publication follows a table and not its name, so one that takes another's place is among them.
func (s *source) lapsed(v survey) []string {
	p := v.publication
	names := slices.DeleteFunc(s.settings.changes(), func(op string) bool { return slices.Contains(p.operations, op) })
	for _, t := range p.lacks(v.tables) {
		names = append(names, t.quoted())
	}
	return slices.DeleteFunc(names, func(name string) bool { return !v.record.hasLine(name) })
}

// requireUnbroken stops a flow that would pass over changes which were never published.
func (s *source) requireUnbroken(v survey) error {
	isRead := func(name string) bool {
		return slices.ContainsFunc(v.tables, func(t table) bool { return t.wants.read && t.quoted() == name })
	}
	allRead := !slices.ContainsFunc(v.tables, func(t table) bool { return !t.wants.read })
	if allRead || !slices.ContainsFunc(v.lapsed, func(name string) bool { return !isRead(name) }) {
		return nil
	}
	return fmt.Errorf("%w: publication %s no longer carries %s. A table was replaced or the publication was altered, and the changes since then have been missed. "+
		"To read the rows as they now are, set snapshot: true. To go on without those changes, run: %s",
		connector.ErrFatal, s.publication, strings.Join(v.lapsed, ", "), s.publishStatements(v.publication, v.tables))
}

// publishStatements make p carry exactly the flow's tables and operations. There are none if it does.
func (s *source) publishStatements(p publication, tables []table) string {
	operations := s.settings.changes()
	if len(p.lacks(tables)) == 0 && len(p.tables) == len(tables) && slices.Equal(p.operations, operations) {
		return ""
	}
	// ONLY keeps out the tables that inherit, which may have no key. It does not keep out partitions.
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = "ONLY " + t.quoted()
	}
	name, list := quoteName(s.publication), strings.Join(names, ", ")
	options := "publish = " + quoteText(strings.Join(operations, ", ")) + ", publish_via_partition_root = true"
	if p.oid == 0 {
		return fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s WITH (%s); COMMENT ON PUBLICATION %[1]s IS %[4]s",
			name, list, options, quoteText(s.publicationComment()))
	}
	return fmt.Sprintf("ALTER PUBLICATION %s SET TABLE %s; ALTER PUBLICATION %[1]s SET (%[3]s)", name, list, options)
}

// Column lists and row filters came with version 15, so they are read through JSON.
const publishedQuery = `
select schemaname, tablename, array(select jsonb_array_elements_text(to_jsonb(p) -> 'attnames')), coalesce(to_jsonb(p) ->> 'rowfilter', '')
from pg_publication_tables p where pubname = $1`

// fitTo requires a foreign publication to carry what the flow wants, and
// narrows the tables to the rows and columns that it lets out.
func (s *source) fitTo(ctx context.Context, db catalog, v survey) error {
	p, tables := v.publication, v.tables
	for _, op := range s.settings.changes() {
		if !slices.Contains(p.operations, op) {
			return fmt.Errorf("publication %s does not publish %s: alter it, or leave that out of operations", s.publication, op)
		}
	}
	published := map[string]table{}
	var row table
	rows, _ := db.Query(ctx, publishedQuery, s.publication) // the rows have the error too
	_, err := pgx.ForEachRow(rows, []any{&row.schema, &row.name, &row.columns, &row.filter}, func() error {
		published[row.quoted()] = row
		return nil
	})
	if err != nil {
		return fmt.Errorf("look up the tables of publication %s: %w", s.publication, classify(err))
	}
	for i := range tables {
		t := &tables[i]
		allowed, listed := published[t.quoted()]
		if !listed {
			remedy := fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s", quoteName(s.publication), t.quoted())
			if t.partitioned {
				remedy += ", with publish_via_partition_root on"
			}
			return fmt.Errorf("publication %s was not made by this flow and lacks table %s, whose changes are missed until you run %s", s.publication, t, remedy)
		}
		t.filter = allowed.filter
		t.membership = p.membership(*t)
		if len(allowed.columns) == 0 {
			continue
		}
		t.narrowed = firstNotIn(t.columns, allowed.columns) != ""
		t.columns = allowed.columns
		if v.server.version < versionOfGeneratedColumns { // version 15 lists them, and does not send them
			t.columns = slices.DeleteFunc(t.columns, func(column string) bool { return slices.Contains(t.generated, column) })
		}
	}
	return nil
}
