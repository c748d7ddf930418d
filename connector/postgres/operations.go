package postgres

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/config"
)

// The operations, as the settings and a publication name them.
const (
	opRead     = "read"
	opInsert   = "insert"
	opUpdate   = "update"
	opDelete   = "delete"
	opTruncate = "truncate"
)

func changeOperations() []string { return []string{opInsert, opUpdate, opDelete, opTruncate} }

// operationSet is what is read of a table.
type operationSet struct{ read, insert, update, delete, truncate bool }

func setOf(operations []string) operationSet {
	has := func(op string) bool { return slices.Contains(operations, op) }
	return operationSet{has(opRead), has(opInsert), has(opUpdate), has(opDelete), has(opTruncate)}
}

// changesRows reports whether the set takes a replica identity.
func (o operationSet) changesRows() bool { return o.update || o.delete }

func (s *Settings) validateOperations(mistake config.Report) {
	check := func(key string, operations []string) {
		for i, op := range operations {
			operations[i] = strings.ToLower(op)
			if operations[i] != opRead && !slices.Contains(changeOperations(), operations[i]) {
				mistake(key, "%q is none of insert, update, delete, truncate and read", op)
			}
		}
	}
	if len(s.Operations) == 0 {
		s.Operations = changeOperations()
	}
	check("operations", s.Operations)
	s.Snapshot = s.Snapshot || slices.Contains(s.Operations, opRead)

	for _, name := range slices.Sorted(maps.Keys(s.TableOperations)) {
		key := fmt.Sprintf("table_operations.%s", name)
		if !slices.Contains(s.Tables, name) {
			mistake(key, "names no entry of tables; write the name as it stands there")
		} else if len(s.TableOperations[name]) == 0 {
			mistake(key, "lists no operation; to read nothing of a table, take it out of tables")
		}
		check(key, s.TableOperations[name])
	}
}

// operationsOf returns what is read of an entry of Tables.
func (s *Settings) operationsOf(table string) []string {
	operations, own := s.TableOperations[table]
	if !own {
		operations = s.Operations
	}
	if s.Snapshot {
		return append(slices.Clone(operations), opRead)
	}
	return operations
}

func (s *Settings) readsOfAnyTable(op string) bool {
	return slices.ContainsFunc(s.Tables, func(table string) bool { return slices.Contains(s.operationsOf(table), op) })
}

// changes are the operations that the publication has to carry, in its order.
func (s *Settings) changes() []string {
	return slices.DeleteFunc(changeOperations(), func(op string) bool { return !s.readsOfAnyTable(op) })
}

// snapshots reports whether the existing rows of any table are read.
func (s *Settings) snapshots() bool { return s.readsOfAnyTable(opRead) }

// OnlyAdds implements [connector.Adder].
func (s *Settings) OnlyAdds() bool { return !setOf(s.changes()).changesRows() }
