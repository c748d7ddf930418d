package postgres

import (
	"cmp"
	"fmt"
)

// comparison is what a query has to spell out to compare a column with a parameter. Either field may be "".
type comparison struct {
	// Operator is an extension's own, whose schema need not be on the role's search path.
	Operator string
	// Cast names a composite type, which the server would otherwise take for a record that it cannot parse.
	Cast string
}

// comparisonsOfC gives those of the table c. A domain is compared as its base type.
const comparisonsOfC = `
(select coalesce(json_object_agg(attname, json_build_object(
    'Operator', (select format('OPERATOR(%s.=)', oprnamespace::regnamespace) from pg_operator
      where oprname = '=' and oprleft = base.oid and oprright = base.oid and oprnamespace = base.typnamespace and has_schema_privilege(oprnamespace, 'usage')),
    'Cast', case base.typtype when 'c' then '::' || base.oid::regtype end)), '{}')
  from pg_attribute join pg_type own on own.oid = atttypid join pg_type base on base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
  where attrelid = c.oid and attnum > 0 and base.typnamespace <> 'pg_catalog'::regnamespace)`

// equals is the condition that the column has the value of the parameter with that number.
func (t table) equals(column string, parameter int) string {
	c := t.comparisons[column]
	return fmt.Sprintf("%s %s $%d%s", quoteName(column), cmp.Or(c.Operator, "="), parameter, c.Cast)
}
