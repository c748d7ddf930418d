package postgres

import (
	"errors"
	"slices"
	"sync"

	"github.com/streamreplicator/sr/connector"
)

// A slot can hold changes from before the flow first recorded a table's key: the operator made the slot, or a first
// start was cut short. If the key has been widened since, only those changes tell the former one.
// A log of events gets them under that key, so a snapshot has to move the rows as for a recorded key.

// backlogKeyError ends an attempt before it has passed on any change under a key that the record lacks.
type backlogKeyError struct {
	table string
	key   []keyColumn
}

func (e *backlogKeyError) Error() string {
	return "the slot has changes of table " + e.table + " from before its key was widened"
}

func (e *backlogKeyError) Unwrap() error { return connector.ErrReopen }

// backlogKey returns a [*backlogKeyError] if this shape's key is only a part of the table's.
func (r *relation) backlogKey() error {
	var names []string
	for _, i := range r.key {
		if !slices.Contains(r.table.key, r.columns[i].name) {
			return nil
		}
		names = append(names, r.columns[i].name)
	}
	if len(names) == 0 || len(names) == len(r.table.key) {
		return nil
	}
	return &backlogKeyError{r.table.quoted(), r.table.recordedKey(names)}
}

// backlogKeys carries such keys to the next attempt, which records them. Its zero value is ready.
type backlogKeys struct {
	mu      sync.Mutex
	byTable map[string][]keyColumn
}

// note keeps the key that err tells of, if any.
func (k *backlogKeys) note(err error) {
	found, ok := errors.AsType[*backlogKeyError](err)
	if !ok {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.byTable == nil {
		k.byTable = map[string][]keyColumn{}
	}
	k.byTable[found.table] = found.key
}

// before puts a table's key from the backlog before its recorded ones, unless it is among them.
func (k *backlogKeys) before(table string, recorded [][]keyColumn) [][]keyColumn {
	k.mu.Lock()
	defer k.mu.Unlock()
	key, known := k.byTable[table]
	isRecorded := slices.ContainsFunc(recorded, func(other []keyColumn) bool { return slices.Equal(other, key) })
	if !known || isRecorded {
		return recorded
	}
	return append([][]keyColumn{key}, recorded...)
}

// forget is called once a snapshot has moved the rows.
func (k *backlogKeys) forget() {
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.byTable)
}
