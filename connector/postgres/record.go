package postgres

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/streamreplicator/sr/connector/checkpoint"
)

// record is what the flow's slot was last set up to read, and for which target. As text it is a line
// for each operation, table and form of id, and then a line of JSON, which the first release did not write.
type record struct {
	// lines is "" until the slot is made.
	lines string

	// Tables are under their quoted names.
	Tables map[string]recordedTable `json:"tables"`
	// Placement is nil unless the target keeps documents.
	Placement *placement `json:"placement,omitempty"`
	// Destinations are the streams, indices or topics that are being filled.
	Destinations checkpoint.Destinations `json:"destinations,omitempty"`
	// SnapshotDue repeats the mark of the second slot, which does not survive a failover.
	SnapshotDue bool `json:"snapshot_due,omitempty"`
	// Floor is where the last snapshot was taken. A slot that goes back must not repeat earlier
	// changes: they would undo what only the snapshot told, such as a new key or an attached row.
	Floor pglogrepl.LSN `json:"floor,omitempty"`
}

type recordedTable struct {
	OID uint32 `json:"oid"`
	// Membership changes when the table is taken out of somebody else's publication and put back.
	Membership uint32 `json:"membership,omitempty"`
	// Attachments are as in [table].
	Attachments []int64 `json:"attachments,omitempty"`
	// PrimaryKey and KeyWasRebuilt are as in [table].
	PrimaryKey    uint32 `json:"primary_key,omitempty"`
	KeyWasRebuilt bool   `json:"key_was_rebuilt,omitempty"`
	// Keys are those that its documents may have, the present one last.
	Keys [][]keyColumn `json:"keys,omitempty"`
}

const stateIntro = "state "

func parseRecord(text string) (record, error) {
	at := strings.LastIndex(text, "\n"+stateIntro)
	if at < 0 || strings.HasSuffix(text, "\n") {
		return record{lines: text}, nil
	}
	r := record{lines: text[:at+1]}
	if err := json.Unmarshal([]byte(text[at+1+len(stateIntro):]), &r); err != nil {
		return r, fmt.Errorf("it is damaged: %w", err)
	}
	return r, nil
}

func (r record) String() string {
	state, _ := json.Marshal(r) // it holds only what JSON can
	return r.lines + stateIntro + string(state)
}

func (r record) hasLine(line string) bool { return strings.Contains(r.lines, "\n"+line+"\n") }

// lacks returns the tables that the slot has not been reading all along, as far as the record can tell.
func (r record) lacks(tables []table) []table {
	return slices.DeleteFunc(slices.Clone(tables), func(t table) bool {
		was, known := r.Tables[t.quoted()]
		return r.Tables == nil || known && was.Membership == t.membership
	})
}

// recordOf is the record of an attempt that has found v.
func (s *source) recordOf(v survey, snapshotDue bool) record {
	r := record{Tables: map[string]recordedTable{}, Destinations: v.record.Destinations, SnapshotDue: snapshotDue}
	if v.record.Floor <= v.slot.end { // otherwise it is from a history that a failover has undone
		r.Floor = v.record.Floor
	}
	lines := s.settings.changes()
	for _, t := range v.tables {
		lines = append(lines, t.quoted())
		entry := recordedTable{OID: t.oid, Membership: t.membership, Attachments: t.attachments, PrimaryKey: t.primaryKey, KeyWasRebuilt: t.keyWasRebuilt}
		for _, key := range append(slices.Clone(t.formerKeys), t.key) {
			if len(key) > 0 {
				entry.Keys = append(entry.Keys, t.recordedKey(key))
			}
		}
		r.Tables[t.quoted()] = entry
	}
	forms, _ := s.idForms(v.tables)
	for _, form := range forms {
		lines = append(lines, form.String())
	}
	r.lines = "\n" + strings.Join(lines, "\n") + "\n"
	if keepsDocuments(s.env) {
		r.Placement = new(placementOf(s.env))
	}
	return r
}

// afterSnapshot is r once the target has the whole snapshot that was taken at lsn.
func (r record) afterSnapshot(lsn pglogrepl.LSN) record {
	tables := map[string]recordedTable{}
	for name, t := range r.Tables {
		if len(t.Keys) > 1 {
			t.Keys = t.Keys[len(t.Keys)-1:]
		}
		tables[name] = t
	}
	r.Tables = tables
	r.SnapshotDue, r.Floor = false, lsn
	return r
}
