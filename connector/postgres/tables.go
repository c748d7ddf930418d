package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// identifier is a name as it was written, and as SQL would read that.
type identifier struct{ written, folded string }

type tableName struct{ schema, table identifier }

var tableNamePattern = regexp.MustCompile(`^(?:("(?:[^"\x00]|"")+"|[^".\x00]+)\.)?("(?:[^"\x00]|"")+"|[^".\x00]+)$`)

func parseTableName(text string) (tableName, error) {
	match := tableNamePattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return tableName{}, errors.New("is neither table nor schema.table; put a name that holds a dot in double quotes")
	}
	if match[2] == "*" {
		return tableName{}, errors.New("is a wildcard; list each table")
	}
	if strings.Contains(text, ",") && !strings.Contains(text, `"`) {
		return tableName{}, errors.New("is more than one table; write a list, such as [a, b], or put a name that holds a comma in double quotes")
	}
	if match[1] == "" {
		match[1] = "public"
	}
	return tableName{parseIdentifier(match[1]), parseIdentifier(match[2])}, nil
}

func parseIdentifier(text string) identifier {
	if text[0] != '"' {
		return identifier{text, strings.ToLower(text)}
	}
	text = strings.ReplaceAll(text[1:len(text)-1], `""`, `"`)
	return identifier{text, text}
}

// table is a configured table as the catalog now has it.
type table struct {
	oid          uint32
	schema, name string
	partitioned  bool
	// partitions are those at any depth.
	partitions []uint32
	// columns are those that logical replication sends, and key those of them that name a row.
	columns, key []string
	// filter is the publication's condition on rows, or "".
	filter string
	// The role owns it, may select from it, and may use its schema.
	owned, readable, reachable bool
}

func (t table) String() string { return t.schema + "." + t.name }

func (t table) quoted() string { return quoteName(t.schema, t.name) }

// catalog is an ordinary connection.
type catalog struct{ *pgx.Conn }

func (c catalog) close() { hangUp(c.PgConn()) }

// tables looks up the configured tables, in one round trip, and refuses any that cannot carry the operations.
func (c catalog) tables(ctx context.Context, settings *Settings) ([]table, error) {
	ops := settings.changes()
	needsIdentity := slices.Contains(ops, opUpdate) || slices.Contains(ops, opDelete)
	var tables []table
	var refusal error
	var batch pgx.Batch
	names := map[uint32]string{}
	for _, text := range settings.Tables {
		name, err := parseTableName(text)
		if err != nil {
			return nil, fmt.Errorf("table %q %w", text, err)
		}
		batch.Queue(tableQuery, name.schema.written, name.schema.folded, name.table.written, name.table.folded).QueryRow(func(row pgx.Row) error {
			var e tableEntry
			err := row.Scan(&e.oid, &e.schema, &e.name, &e.isTable, &e.partitioned, &e.owned, &e.readable, &e.reachable, &e.partitions,
				&e.columns, &e.key, &e.unlogged, &e.unidentified)
			if errors.Is(err, pgx.ErrNoRows) {
				refusal = fmt.Errorf("table %s.%s does not exist in database %s", name.schema.written, name.table.written, c.Config().Database)
			} else if err == nil && names[e.oid] == "" {
				refusal, tables, names[e.oid] = e.refusal(needsIdentity), append(tables, e.table), e.String()
			}
			return cmp.Or(refusal, err)
		})
	}
	if err := c.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, cmp.Or(refusal, fmt.Errorf("look up the tables: %w", classify(err)))
	}
	for _, t := range tables {
		if i := slices.IndexFunc(t.partitions, func(oid uint32) bool { return names[oid] != "" }); i >= 0 {
			return nil, fmt.Errorf("table %s is a partition of %s, under which its changes come: list only one of them", names[t.partitions[i]], t)
		}
	}
	return tables, nil
}

// The key is the replica identity's index where one is named, since a deletion carries no other column.
// The last column has what the server would refuse to update once it is published.
// From version 18 that includes a table whose identity is the full row, if a column is generated.
const tableQuery = `
select c.oid, n.nspname, c.relname, c.relkind in ('r', 'p'), c.relkind = 'p',
  pg_has_role(c.relowner, 'usage'), has_table_privilege(c.oid, 'select'), has_schema_privilege(n.oid, 'usage'), family[2:],
  array(select attname::text from pg_attribute
    where attrelid = c.oid and attnum > 0 and not attisdropped and attgenerated = '' order by attnum),
  array(select attname::text from pg_index join pg_attribute on attrelid = indrelid and attnum = any (indkey[0:indnkeyatts - 1])
    where indrelid = c.oid and case c.relreplident when 'i' then indisreplident else indisprimary end order by attnum),
  array(select leaf.oid::regclass::text from pg_class leaf where leaf.oid = any (family) and leaf.relkind = 'r' and leaf.relpersistence <> 'p'),
  array(select leaf.oid::regclass::text from pg_class leaf where leaf.oid = any (family) and leaf.relkind = 'r'
    and not case leaf.relreplident
      when 'f' then current_setting('server_version_num')::int < 180000
        or not exists (select from pg_attribute where attrelid = leaf.oid and not attisdropped and attgenerated <> '')
      else exists (select from pg_index where indrelid = leaf.oid and indisvalid and indimmediate
        and case leaf.relreplident when 'd' then indisprimary when 'i' then indisreplident else false end)
      end)
from pg_class c join pg_namespace n on n.oid = c.relnamespace,
  lateral (select c.oid || array(select relid::oid from pg_partition_tree(c.oid) where relid <> c.oid)) tree (family)
where n.nspname in ($1, $2) and c.relname in ($3, $4)
order by n.nspname = $1 desc, c.relname = $3 desc limit 1`

// tableEntry is a row of tableQuery.
type tableEntry struct {
	table
	isTable bool
	// These name the table, or partitions of it.
	unlogged, unidentified []string
}

// refusal is why the table cannot be published, or nil.
func (e tableEntry) refusal(needsIdentity bool) error {
	generated := slices.IndexFunc(e.key, func(column string) bool { return !slices.Contains(e.columns, column) })
	switch {
	case !e.isTable:
		return fmt.Errorf("%s is not a table, and only tables can be published", e)
	case len(e.unlogged) > 0:
		return fmt.Errorf("table %s is unlogged, so its changes cannot be read: run ALTER TABLE %[1]s SET LOGGED", e.unlogged[0])
	case generated >= 0:
		return fmt.Errorf("the key of table %s has the generated column %s, which logical replication leaves out: "+
			"name another unique index with ALTER TABLE %s REPLICA IDENTITY USING INDEX", e, e.key[generated], e.quoted())
	case needsIdentity && len(e.unidentified) > 0:
		return fmt.Errorf("table %s has no usable replica identity, so publishing it would make the application's own updates and deletes fail: "+
			"give it a primary key that is not deferrable, or run ALTER TABLE %[1]s REPLICA IDENTITY FULL (DEFAULT if it has a key), "+
			"or set operations: [insert]", e.unidentified[0])
	}
	return nil
}

const replacedQuery = `
select nspname || '.' || relname from unnest($1::oid[], $2::name[], $3::name[]) known (oid, nspname, relname)
where not exists (select from pg_class c join pg_namespace n on n.oid = c.relnamespace
  where (c.oid, n.nspname, c.relname) = (known.oid, known.nspname, known.relname))
limit 1`

// requireSame fails if a name now stands for another table or none. A table
// that takes the place of a published one is not published, and the stream
// would just fall silent.
func (c catalog) requireSame(ctx context.Context, tables []table) error {
	var oids []uint32
	var schemas, names []string
	for _, t := range tables {
		oids, schemas, names = append(oids, t.oid), append(schemas, t.schema), append(names, t.name)
	}
	var replaced string
	err := c.QueryRow(ctx, replacedQuery, oids, schemas, names).Scan(&replaced)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("look up the tables: %w", classify(err))
	}
	return fmt.Errorf("table %s has been dropped or renamed", replaced)
}
