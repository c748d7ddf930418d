package provenance_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

func TestARenamedStoresMetadataNamesTheNewBucket(t *testing.T) {
	rules := provenance.NewBodyRules("OBJ_A", "OBJ_NEW")
	for _, c := range []struct{ subject, body, want string }{
		{"$O.NEW.M.eA==", `{"name":"A", "bucket" : "A","size":18446744073709551615}`, `{"name":"A", "bucket" : "NEW","size":18446744073709551615}`},
		{"$O.NEW.M.eA==", `{"options":{"link":{"bucket":"A","name":"x"}},"bucket":"A"}`, `{"options":{"link":{"bucket":"NEW","name":"x"}},"bucket":"NEW"}`},
		{"$O.NEW.M.eA==", `{"bucket":"A","options":{"link":{"bucket":"OTHER"}}}`, `{"bucket":"NEW","options":{"link":{"bucket":"OTHER"}}}`},
		{"$O.NEW.M.eA==", `{"metadata":{"bucket":"A"},"bucket":"RESTORED"}`, `{"metadata":{"bucket":"A"},"bucket":"NEW"}`},
		{"$O.NEW.M.eA==", `{"bucket":"A"`, `{"bucket":"A"`},
		{"$O.NEW.C.nuid", `{"bucket":"A"}`, `{"bucket":"A"}`},
	} {
		if got := rules.Translate(c.subject, []byte(c.body)); string(got) != c.want {
			t.Errorf("%s became %s, want %s", c.body, got, c.want)
		}
	}
}

func FuzzBodyRules(f *testing.F) {
	f.Add([]byte(`{"bucket":"A","options":{"link":{"bucket":"\u0041"}}}`))
	f.Add([]byte(` [{"bucket":"A"}]`))
	f.Fuzz(func(t *testing.T, body []byte) {
		before := bytes.Clone(body)
		got := provenance.NewBodyRules("OBJ_A", "OBJ_NEW").Translate("$O.NEW.M.eA==", body)
		if !bytes.Equal(body, before) || json.Valid(got) != json.Valid(body) {
			t.Errorf("%q became %q", before, got)
		}
	})
}
