package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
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
	wants        operationSet
	partitioned  bool
	// partitions are those at any depth.
	partitions []uint32
	leaves     []leaf
	// attachments are the transactions that made them partitions.
	attachments []int64
	// signature changes with its key and its replica identities.
	signature string

	// columns are those that logical replication sends, and generated those that it sends only if asked to.
	columns, generated []string
	// key names a row. keyNumbers are the catalog's for its columns, and keyKinds are as in [keyColumn].
	key             []string
	keyNumbers      []int
	keyKinds        []string
	keyIsDeferrable bool
	// primaryKey is the OID of that constraint, or 0.
	primaryKey uint32
	// keyWasRebuilt says that it has been dropped and added again, so that rows may have shared a key meanwhile.
	keyWasRebuilt bool
	// comparisons are under the columns whose types are not built in.
	comparisons map[string]comparison
	// formerKeys are those that its documents have yet to be moved from, the narrowest first.
	formerKeys [][]string
	// unique are the columns that are so at every moment, and deferred those that are so at each commit.
	unique, deferred []string
	// placing are the columns that key_field and routing_field read.
	placing []string
	// contested are the columns of the target's key, if two rows can have the same values in them.
	contested []string

	// With somebody else's publication: its condition on rows or "", whether it has a list of columns, and the table's entry in it.
	filter     string
	narrowed   bool
	membership uint32

	// The role owns it, may select from it, may use its schema, and is under row-level security.
	owned, readable, reachable, secured bool
	// selectable are the columns that the role may read.
	selectable []string
}

func (t table) String() string { return t.schema + "." + t.name }

func (t table) quoted() string { return quoteName(t.schema, t.name) }

// catalog is an ordinary connection.
type catalog struct{ *pgx.Conn }

func (c catalog) close() { hangUp(c.PgConn()) }

// tables looks up the configured tables, in one round trip.
func (c catalog) tables(ctx context.Context, settings *Settings) ([]table, error) {
	var tables []table
	var refusal error
	var batch pgx.Batch
	found := map[uint32]table{}
	for _, text := range settings.Tables {
		name, err := parseTableName(text)
		if err != nil {
			return nil, fmt.Errorf("table %q %w", text, err)
		}
		batch.Queue(tableQuery, name.schema.written, name.schema.folded, name.table.written, name.table.folded).QueryRow(func(row pgx.Row) error {
			t := table{wants: setOf(settings.operationsOf(text))}
			var isTable bool
			err := row.Scan(&t.oid, &t.schema, &t.name, &isTable, &t.partitioned, &t.owned, &t.readable, &t.reachable, &t.secured, &t.partitions, &t.attachments,
				&t.columns, &t.generated, &t.selectable, &t.key, &t.keyNumbers, &t.keyKinds, &t.keyIsDeferrable, &t.unique, &t.deferred, &t.leaves,
				&t.signature, &t.comparisons, &t.primaryKey)
			switch earlier, twice := found[t.oid]; {
			case errors.Is(err, pgx.ErrNoRows):
				refusal = fmt.Errorf("table %s.%s does not exist in database %s", name.schema.written, name.table.written, c.Config().Database)
			case err != nil:
			case !isTable:
				refusal = fmt.Errorf("%s is not a table, and only tables can be published", t)
			case twice && earlier.wants != t.wants:
				refusal = fmt.Errorf("table %s is listed twice, with different operations", t)
			case !twice:
				tables = append(tables, t)
				found[t.oid] = t
			}
			return cmp.Or(refusal, err)
		})
	}
	if err := c.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, cmp.Or(refusal, fmt.Errorf("look up the tables: %w", classify(err)))
	}
	for _, t := range tables {
		for _, oid := range t.partitions {
			if partition, listed := found[oid]; listed {
				return nil, fmt.Errorf("table %s is a partition of %s, under which its changes come: list only one of them", partition, t)
			}
		}
	}
	return tables, nil
}

// The key is the replica identity's index where one is named, since a deletion carries no other column.
const tableQuery = `
select c.oid, n.nspname, c.relname, c.relkind in ('r', 'p'), c.relkind = 'p',
  pg_has_role(c.relowner, 'usage'), has_table_privilege(c.oid, 'select'), has_schema_privilege(n.oid, 'usage'), row_security_active(c.oid), family[2:],
  array(select distinct xmin::text::int8 from pg_inherits where inhparent = any (family) and c.relkind = 'p' order by 1),
  attributes.*, key.*, uniques.*,
  (select coalesce(json_agg(json_build_object(
      'Name', leaf.oid::regclass::text, 'Full', leaf.relreplident = 'f', 'Logged', leaf.relpersistence = 'p', 'Toasts', leaf.reltoastrelid <> 0,
      'Identity', array(select attname from pg_index join pg_attribute on attrelid = indrelid and attnum = any (indkey[0:indnkeyatts - 1])
        where indrelid = leaf.oid and indisvalid and indimmediate
          and case leaf.relreplident when 'd' then indisprimary when 'i' then indisreplident else false end))), '[]')
    from pg_class leaf where leaf.oid = any (family) and leaf.relkind = 'r'),
  ` + signatureOfC + `,
  ` + comparisonsOfC + `,
  ` + primaryKeyOfC + `
from pg_class c join pg_namespace n on n.oid = c.relnamespace,
  lateral (select c.oid || array(select relid::oid from pg_partition_tree(c.oid) where relid <> c.oid)) tree (family),
  lateral (select array_agg(attname::text order by attnum) filter (where attgenerated = ''),
      array_agg(attname::text) filter (where attgenerated <> ''),
      array_agg(attname::text) filter (where has_column_privilege(c.oid, attnum, 'select'))
    from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped) attributes,
  lateral (select array_agg(attname::text order by attnum), array_agg(attnum order by attnum), array_agg(` + kindOfType + ` order by attnum),
      coalesce(bool_or(not indimmediate), false)
    from pg_index join pg_attribute on attrelid = indrelid and attnum = any (indkey[0:indnkeyatts - 1]) join pg_type on pg_type.oid = atttypid
    where indrelid = c.oid and case c.relreplident when 'i' then indisreplident else indisprimary end) key,
  lateral (select array_agg(attname::text) filter (where indimmediate), array_agg(attname::text) filter (where not indimmediate)
    from pg_index join pg_attribute on attrelid = indrelid and attnum = indkey[0]
    where indrelid = c.oid and indisunique and indisvalid and indnkeyatts = 1 and indpred is null) uniques
where n.nspname in ($1, $2) and c.relname in ($3, $4)
order by n.nspname = $1 desc, c.relname = $3 desc limit 1`
