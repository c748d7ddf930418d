package postgres

import "testing"

func FuzzRecord(f *testing.F) {
	const lines = "\ninsert\n\"public\".\"a\nstate b\"\n"
	f.Add(lines)
	f.Add(lines + `state {"tables":{"\"public\".\"a\"":{"oid":7,"attachments":[1],"keys":[[{}]]}},"placement":{},"snapshot_due":true,"floor":9}`)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parseRecord(text)
		if err != nil || !r.hasLine("insert") {
			return
		}
		if again, err := parseRecord(r.String()); err != nil || !again.hasLine("insert") || again.Floor != r.Floor || len(again.Tables) != len(r.Tables) {
			t.Errorf("%q became %q: %v", r, again, err)
		}
	})
}
