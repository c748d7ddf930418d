package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// statement is a prepared query for one row. Its indices are into the columns of a relation.
type statement struct {
	name         string
	selected, by []int
}

func (s *statement) parameters(row []value) [][]byte {
	texts := make([][]byte, len(s.by))
	for i, column := range s.by {
		texts[i] = row[column].text
	}
	return texts
}

// statements are those for one shape of a table.
type statements struct {
	relation *relation
	// names are what its columns are called now, or "" for one that has been dropped.
	names []string
	// byNeed has each under the kind of its gaps and the columns that they lack.
	byNeed map[string]*statement
}

// mostStatements bounds what the server holds, as shapes and sets of missing columns come and go.
const mostStatements = 2048

// forgetStatements starts afresh if too many have gathered.
func (l *lookups) forgetStatements(ctx context.Context) error {
	if l.prepared < mostStatements {
		return nil
	}
	clear(l.statements)
	l.prepared = 0
	return classify(l.db.DeallocateAll(ctx))
}

func (l *lookups) statementFor(ctx context.Context, g gap) (*statement, error) {
	r := g.relation
	known, err := l.statementsOf(ctx, r)
	if err != nil {
		return nil, err
	}
	need := make([]byte, 1, 64)
	need[0] = byte(g.kind)
	for _, v := range g.row {
		if g.kind == otherHolder || v.state == unchanged {
			need = append(need, 'y')
		} else {
			need = append(need, 'n')
		}
	}
	if s := known.byNeed[string(need)]; s != nil {
		return s, nil
	}

	l.prepared++
	s := &statement{name: fmt.Sprint("row", l.prepared), by: r.contested}
	limit := 1
	if g.kind == valuesLeftOut {
		s.by = r.lookupKey()
		limit = 2 // a key that the table no longer has may match several rows, and then none is taken
	}
	for i, name := range known.names {
		if need[i+1] == 'y' && name != "" {
			s.selected = append(s.selected, i)
		}
	}
	if _, err := l.db.PgConn().Prepare(ctx, s.name, known.query(s, limit), nil); err != nil {
		return nil, err
	}
	known.byNeed[string(need)] = s
	return s, nil
}

// lookupKey is the table's present key if this shape has its columns, since that has an index.
func (r *relation) lookupKey() []int {
	if len(r.table.key) == 0 || slices.ContainsFunc(r.table.key, func(name string) bool { return r.index(name) < 0 }) {
		return r.key
	}
	return r.find(r.table.key)
}

func (known *statements) query(s *statement, limit int) string {
	var selected, conditions []string
	for _, i := range s.selected {
		selected = append(selected, quoteName(known.names[i]))
	}
	for n, i := range s.by {
		if known.names[i] == "" {
			conditions = append(conditions, fmt.Sprintf("$%d::text IS NULL AND false", n+1))
		} else {
			conditions = append(conditions, known.relation.table.equals(known.names[i], n+1))
		}
	}
	if len(conditions) == 0 {
		conditions = []string{"false"}
	}
	return fmt.Sprintf("%s LIMIT %d", known.relation.table.selectFrom(selected, conditions...), limit)
}

const columnsQuery = `
select attname::text, attisdropped from pg_attribute where attrelid = $1 and attnum > 0 and (attgenerated = '' or attname = any ($2)) order by attnum`

func (l *lookups) statementsOf(ctx context.Context, r *relation) (*statements, error) {
	if known := l.statements[r]; known != nil {
		return known, nil
	}
	rows, _ := l.db.Query(ctx, columnsQuery, r.table.oid, r.table.columns) // the rows have the error too
	live, err := pgx.CollectRows(rows, pgx.RowToStructByPos[attribute])
	if err != nil {
		return nil, err
	}
	l.statements[r] = &statements{relation: r, names: r.presentNames(live), byNeed: map[string]*statement{}}
	return l.statements[r], nil
}

// attribute is a column as the catalog has it now. A dropped one keeps its place there.
type attribute struct {
	Name    string
	Dropped bool
}

// presentNames follows the columns through renames. A column that has gone by
// name was renamed if the place right after its predecessor holds one that this shape does not know.
func (r *relation) presentNames(live []attribute) []string {
	names := make([]string, len(r.columns))
	next := 0
	for i, c := range r.columns {
		at := slices.Index(live, attribute{Name: c.name})
		if at < 0 && next < len(live) && !live[next].Dropped && r.index(live[next].Name) < 0 && !r.table.hides(live[next].Name) {
			at = next
		}
		if at >= 0 {
			names[i] = live[at].Name
			next = at
		}
		next++
	}
	return names
}

// hides reports whether the publication's column list leaves out that column.
func (t table) hides(column string) bool { return t.narrowed && !slices.Contains(t.columns, column) }

// selectFrom reads the rows that the publication lets out.
func (t table) selectFrom(expressions []string, conditions ...string) string {
	query := "SELECT " + strings.Join(expressions, ", ") + " FROM "
	if !t.partitioned {
		query += "ONLY "
	}
	query += t.quoted()
	if t.filter != "" {
		conditions = append(conditions, "("+t.filter+")")
	}
	if len(conditions) > 0 {
		query += " WHERE " + strings.Join(conditions, " AND ")
	}
	return query
}
