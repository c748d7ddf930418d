package postgres

import (
	"slices"
	"testing"
)

func TestColumnsThatAPathReads(t *testing.T) {
	columns := []string{"id", "a.b", "doc", "resource"}
	for path, want := range map[string][]string{
		"": nil, "meta.resource": nil, "data.absent": nil, "data.id": {"id"}, `data.a\.b`: {"a.b"},
		"data.doc|@fromstr.id": {"doc"}, "[data.id,data|doc]|@tostr": {"id", "doc"},
	} {
		if got := columnsRead(path, columns); !slices.Equal(got, want) {
			t.Errorf("%q reads %q, want %q", path, got, want)
		}
	}
}
