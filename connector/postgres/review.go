package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
)

var _ connector.Reviewer = (*source)(nil)

// Review implements [connector.Reviewer], by comparing each change with its row as it is now.
func (s *source) Review(ctx context.Context, msgs []*connector.Message) ([]connector.Recency, error) {
	db, err := s.connectForRows(ctx)
	if err != nil {
		return nil, err
	}
	defer db.close()
	found, err := s.survey(ctx, db)
	if err != nil {
		return nil, err
	}
	recencies := make([]connector.Recency, len(msgs))
	for i, m := range msgs {
		at := slices.IndexFunc(found.tables, func(t table) bool { return t.String() == m.Collection })
		if at < 0 {
			continue
		}
		change := pastChange{Message: m, table: found.tables[at], placement: placementOf(s.env), row: gjson.GetBytes(m.Data, "data").Map()}
		if recencies[i], err = change.review(ctx, db); err != nil {
			return nil, fmt.Errorf("look up a row of table %s: %w", change.table, classify(err))
		}
	}
	return recencies, nil
}

// pastChange is an event that was read long ago.
type pastChange struct {
	*connector.Message
	table     table
	placement placement
	row       map[string]gjson.Result
}

func (c pastChange) review(ctx context.Context, db catalog) (connector.Recency, error) {
	t, isDeletion := c.table, c.Op == connector.Delete
	key := t.key
	if c.placement.KeyField != "" {
		key = columnsRead(c.placement.KeyField, t.columns)
	}
	switch {
	case gjson.GetBytes(c.Data, "op").Str == "TRUNCATE":
		return c.reviewRemoval(ctx, db, nil)
	case c.placement.KeyField == "" && c.Key == "": // an event that replaces none
		return connector.Newest, nil
	case c.placement.KeyField == "" && c.hasFormerKey() && isDeletion:
		return connector.Newest, nil
	case c.placement.KeyField == "" && c.hasFormerKey():
		return connector.Superseded, nil
	case !c.hasAll(key):
		return connector.Unknown, nil
	case isDeletion:
		return c.reviewRemoval(ctx, db, slices.Concat(key, columnsRead(c.placement.RoutingField, t.columns)))
	case c.hasAll(t.key): // it has an index
		key = t.key
	}
	return c.reviewWrite(ctx, db, key)
}

// hasFormerKey reports whether the change is from before the table's key was widened.
func (c pastChange) hasFormerKey() bool {
	return len(c.table.key) > 1 && len(gjson.Parse(c.Key).Array()) != len(c.table.key)
}

func (c pastChange) hasAll(columns []string) bool {
	return len(columns) > 0 && !slices.ContainsFunc(columns, func(name string) bool { return c.row[name].Type == gjson.Null })
}

// reviewRemoval looks for a row that has taken the place which the change emptied.
func (c pastChange) reviewRemoval(ctx context.Context, db catalog, place []string) (connector.Recency, error) {
	place = slices.DeleteFunc(place, func(name string) bool { return c.row[name].Type == gjson.Null })
	isTaken := false
	err := c.find(ctx, db, nil, place, func([][]byte) { isTaken = true })
	if isTaken && (c.table.wants.insert || c.table.wants.update) {
		return connector.Superseded, err
	}
	return connector.Newest, err
}

// reviewWrite compares the columns that the table has now. A later change that the flow does not carry replaces nothing.
func (c pastChange) reviewWrite(ctx context.Context, db catalog, key []string) (connector.Recency, error) {
	exists, isSame, hasGrown := false, false, false
	err := c.find(ctx, db, c.table.columns, key, func(texts [][]byte) {
		differs, hasMore := false, false
		for i, name := range c.table.columns {
			v, had := c.row[name]
			differs = differs || had && !isText(v, texts[i])
			hasMore = hasMore || !had && texts[i] != nil
		}
		exists = true
		isSame = isSame || !differs && !hasMore
		hasGrown = hasGrown || !differs && hasMore
	})
	switch wants := c.table.wants; {
	case isSame, !wants.update && !wants.delete:
		return connector.Newest, err
	case hasGrown: // a new column may have its default, or a later update's value
		return connector.Unknown, err
	case exists && wants.update, !exists && wants.delete:
		return connector.Superseded, err
	}
	return connector.Unknown, err
}

// find visits the columns of the rows that have the change's values in by. With no columns it visits one row at most.
func (c pastChange) find(ctx context.Context, db catalog, columns, by []string, visit func(texts [][]byte)) error {
	var selected, conditions []string
	var values [][]byte
	for _, name := range columns {
		selected = append(selected, quoteName(name))
	}
	for _, name := range by {
		values = append(values, []byte(textOf(c.row[name])))
		conditions = append(conditions, c.table.equals(name, len(values)))
	}
	query := c.table.selectFrom(selected, conditions...)
	if len(columns) == 0 {
		query += " LIMIT 1"
	}
	result := db.PgConn().ExecParams(ctx, query, values, nil, nil, nil)
	for result.NextRow() {
		visit(result.Values())
	}
	if _, err := result.Close(); !isBadValue(err) { // no row can have a value that its column's type no longer takes
		return err
	}
	return nil
}

// textOf undoes [appendValue].
func textOf(v gjson.Result) string {
	switch v.Type {
	case gjson.String:
		return v.Str
	case gjson.True, gjson.False:
		return v.Raw[:1]
	default:
		return strings.TrimSuffix(v.Raw, ".0")
	}
}

// isText reports whether v is what an event has for a column with that text.
func isText(v gjson.Result, text []byte) bool {
	if v.Type == gjson.Null || text == nil {
		return v.Type == gjson.Null && text == nil
	}
	return textOf(v) == string(text)
}
