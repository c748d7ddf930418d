package postgres

import (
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
	// columns are those that logical replication sends, and key those of them that name a row.
	columns, key []string
	// filter is the publication's condition on rows, or "".
	filter          string
	owned, readable bool
}

func (t table) String() string { return t.schema + "." + t.name }

func (t table) quoted() string { return quoteName(t.schema, t.name) }

// catalog is an ordinary connection.
type catalog struct{ *pgx.Conn }

func (c catalog) close() { hangUp(c.PgConn()) }

// tables looks up the configured tables, and refuses any that cannot carry the operations.
func (c catalog) tables(ctx context.Context, settings *Settings) ([]table, error) {
	var tables []table
	for _, text := range settings.Tables {
		t, err := c.table(ctx, text)
		if err != nil {
			return nil, err
		}
		if ops := settings.changes(); slices.Contains(ops, opUpdate) || slices.Contains(ops, opDelete) {
			if err := c.requireIdentity(ctx, t); err != nil {
				return nil, err
			}
		}
		if !slices.ContainsFunc(tables, func(other table) bool { return other.oid == t.oid }) {
			tables = append(tables, t)
		}
	}
	return tables, nil
}

// The key is the replica identity's index where one is named, since a deletion carries no other column.
const tableQuery = `
select c.oid, n.nspname, c.relname, c.relkind::text, c.relpersistence = 'p',
  pg_has_role(c.relowner, 'usage'), has_table_privilege(c.oid, 'select'),
  array(select attname::text from pg_attribute
    where attrelid = c.oid and attnum > 0 and not attisdropped and attgenerated = '' order by attnum),
  array(select attname::text from pg_index join pg_attribute on attrelid = indrelid and attnum = any (indkey[0:indnkeyatts - 1])
    where indrelid = c.oid and case c.relreplident when 'i' then indisreplident else indisprimary end order by attnum)
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where n.nspname in ($1, $2) and c.relname in ($3, $4)
order by n.nspname = $1 desc, c.relname = $3 desc limit 1`

func (c catalog) table(ctx context.Context, text string) (table, error) {
	name, err := parseTableName(text)
	if err != nil {
		return table{}, fmt.Errorf("table %q %w", text, err)
	}
	var t table
	var kind string
	var logged bool
	err = c.QueryRow(ctx, tableQuery, name.schema.written, name.schema.folded, name.table.written, name.table.folded).
		Scan(&t.oid, &t.schema, &t.name, &kind, &logged, &t.owned, &t.readable, &t.columns, &t.key)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return t, fmt.Errorf("table %s.%s does not exist in database %s", name.schema.written, name.table.written, c.Config().Database)
	case err != nil:
		return t, fmt.Errorf("look up table %s: %w", text, classify(err))
	case kind != "r" && kind != "p":
		return t, fmt.Errorf("%s is not a table, and only tables can be published", t)
	case !logged:
		return t, fmt.Errorf("table %s is unlogged, so its changes cannot be read: run ALTER TABLE %s SET LOGGED", t, t.quoted())
	}
	for _, column := range t.key {
		if !slices.Contains(t.columns, column) {
			return t, fmt.Errorf("the key of table %s has the generated column %s, which logical replication leaves out: "+
				"name another unique index with ALTER TABLE %s REPLICA IDENTITY USING INDEX", t, column, t.quoted())
		}
	}
	t.partitioned = kind == "p"
	return t, nil
}

// identityQuery finds a table or partition that the server would refuse to update once it is published.
// From version 18 that includes one whose identity is the full row, if a column is generated.
const identityQuery = `
select c.oid::regclass::text from pg_class c
where c.relkind = 'r' and (c.oid = $1 or c.oid in (select relid from pg_partition_tree($1::oid::regclass)))
and not case c.relreplident
  when 'f' then current_setting('server_version_num')::int < 180000
    or not exists (select from pg_attribute where attrelid = c.oid and not attisdropped and attgenerated <> '')
  else exists (select from pg_index where indrelid = c.oid and indisvalid and indimmediate
    and case c.relreplident when 'd' then indisprimary when 'i' then indisreplident else false end)
  end
limit 1`

func (c catalog) requireIdentity(ctx context.Context, t table) error {
	var lacking string
	err := c.QueryRow(ctx, identityQuery, t.oid).Scan(&lacking)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("look up the replica identity of %s: %w", t, classify(err))
	}
	return fmt.Errorf("table %s has no usable replica identity, so publishing it would make the application's own updates and deletes fail: "+
		"give it a primary key that is not deferrable, or run ALTER TABLE %[1]s REPLICA IDENTITY FULL (DEFAULT if it has a key), "+
		"or set operations: [insert]", lacking)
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
