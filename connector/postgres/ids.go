package postgres

import (
	"fmt"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// A target that keeps a document for each row puts the table's name in an id only
// where tables meet. So an edit to the flow can change the ids of a table that it
// has been copying, and strand those documents. The flow's record shows that.

// idForm is how the target makes the ids of one table's rows.
type idForm struct {
	table     table
	withTable bool
}

// String is the form's line in the record.
func (f idForm) String() string {
	if f.withTable {
		return "by table and key " + f.table.quoted()
	}
	return "by key " + f.table.quoted()
}

func (f idForm) example() string {
	if f.withTable {
		return f.table.String() + ":7"
	}
	return "7"
}

// idForms has none for a target that keeps no documents. asked says that the flow's settings fix them.
func (s *source) idForms(tables []table) (forms []idForm, asked bool) {
	namer, ok := s.env.Flow.TargetSettings.(connector.Namer)
	if !ok {
		return nil, false
	}
	withTable, asked := namer.NamesCollection(connector.Origin{ManyCollections: len(tables) > 1})
	for _, t := range tables {
		if len(t.key) > 0 {
			forms = append(forms, idForm{t, withTable(s.example(t))})
		}
	}
	return forms, asked
}

// example stands for any message of a table, as the target gets it.
func (s *source) example(t table) *connector.Message {
	flow := &s.env.Flow
	mapping := subjects.NewMapping(flow.TargetSubjectPrefix, flow.TargetSubjectRemove, flow.Stream, flow.TargetStream)
	r := newRelation(flow.Stream, t, nil, nil)
	return &connector.Message{Collection: r.collection, Subject: mapping.Apply(r.subject)}
}

// requireSameIDs stops a flow whose documents would get other ids unasked.
func (s *source) requireSameIDs(v survey) error {
	forms, asked := s.idForms(v.tables)
	for _, form := range forms {
		if other := (idForm{form.table, !form.withTable}); !asked && v.record.hasLine(other.String()) {
			return fmt.Errorf("%w: the documents of table %s have ids such as %s, and would now get %s, so the present ones would never be updated or deleted. "+
				"To keep the ids, set key_with_table: %t. With false, tables that share an index or URL must have no key in common. "+
				"If they do, give each its own, or set it to true and fill the target afresh",
				connector.ErrFatal, form.table, other.example(), form.example(), other.withTable)
		}
	}
	return nil
}
