package changes

import (
	"testing"

	"github.com/go-json-experiment/json"
)

func FuzzSequence(f *testing.F) {
	for _, seed := range []string{`12`, `"9:4"`, `"3::8"`, `"5-g1AAAAB"`, `null`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var s sequence
		if json.Unmarshal(text, &s) != nil {
			return
		}
		if before := s.previous(); before.reaches(s) || before.place()+1 != max(s.place(), 1) {
			t.Errorf("%q is not just before %q", before, s)
		}
	})
}
