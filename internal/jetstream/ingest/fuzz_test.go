package ingest

import "testing"

func FuzzRef(f *testing.F) {
	f.Add("17")
	f.Add("abcdefg3.128.fail.9.1.$FI")
	f.Fuzz(func(t *testing.T, text string) {
		ref, ok := ParseRef(text)
		if !ok || ref.Op == Plain && ref.Batch != "" { // no publish has such a reply subject
			return
		}
		if again, ok := ParseRef(string(ref.Append(nil))); !ok || again != ref {
			t.Errorf("%+v became %+v", ref, again)
		}
	})
}
