//go:build integration || soak

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/converge"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
)

func TestIntegrationCouchDBConverges(t *testing.T) {
	t.Parallel()
	converge.Suite{SR: programs.SR(t), Seed: *seedFlag, Histories: 1, Faults: *faultsFlag, NewSource: newDealtCouch}.Run(t)
}

// dealtCouch is a CouchDB server with random documents in its database data. It is a [converge.Source].
type dealtCouch struct {
	t        *testing.T
	couch    *servertest.CouchDB
	settings []string
	ids      []string
	// routed says that an index places the documents by their field part.
	routed bool
}

func newDealtCouch(t *testing.T, random *rand.Rand) converge.Source {
	d := &dealtCouch{t: t, couch: servertest.StartCouchDB(t), routed: random.IntN(3) > 0, settings: []string{
		"feed: " + []string{"continuous", "longpoll"}[random.IntN(2)],
		fmt.Sprint("include_docs: ", random.IntN(2) == 0),
		fmt.Sprint("page_size: ", []int{3, 50, 5000}[random.IntN(3)]),
		"heartbeat: 1s",
	}}
	for n := range 10 + random.IntN(200) {
		d.ids = append(d.ids, fmt.Sprint([]string{"doc", "a/b é+", "u%40x.org ", `"?#`}[n%4], n))
	}
	// With compression on, this build of the server reads back long repetitive text wrongly.
	d.couch.Do(t, http.MethodPut, "_node/_local/_config/couchdb/file_compression", "none")
	d.couch.Do(t, http.MethodPut, fmt.Sprint("data?q=", 1+random.IntN(4)), nil)
	d.couch.Do(t, http.MethodPut, "data/_design/views", map[string]any{})
	t.Log(d.settings, "routed:", d.routed)
	return d
}

func (d *dealtCouch) do(method, path string, body any) gjson.Result {
	d.t.Helper()
	return gjson.ParseBytes(d.couch.Do(d.t, method, "data/"+path, body))
}

func (d *dealtCouch) Address() string { return d.couch.Address }

func (d *dealtCouch) Flow(address string, target converge.Kind) (url string, settings []string) {
	settings = d.settings
	if d.routed && target == converge.OpenSearch {
		settings = append(settings, "routing_field: part")
	}
	return strings.Replace(d.couch.URL("couchdb", "data"), d.couch.Address, address, 1), settings
}

// Change edits, deletes and makes again some documents, and gives others a conflict.
// Deleting the winner of a conflict lets an older revision win again.
func (d *dealtCouch) Change(random *rand.Rand) {
	for range 1 + random.IntN(3) {
		var ids []string
		for _, i := range random.Perm(len(d.ids))[:1+random.IntN(10)] {
			ids = append(ids, d.ids[i])
		}
		edits, conflicts := []map[string]any{}, []map[string]any{}
		for i, row := range d.do(http.MethodPost, "_all_docs", map[string]any{"keys": ids}).Get("rows").Array() {
			doc := dealDocument(random, ids[i])
			exists := row.Get("value.rev").Exists() && !row.Get("value.deleted").Bool()
			switch choice := random.IntN(6); {
			case choice == 0:
				doc["_rev"] = fmt.Sprintf("%d-%016x%016x", 1+random.IntN(8), random.Uint64(), random.Uint64())
				conflicts = append(conflicts, doc)
			case exists:
				doc["_rev"], doc["_deleted"] = row.Get("value.rev").Str, choice <= 2
				edits = append(edits, doc)
			default:
				edits = append(edits, doc)
			}
		}
		d.do(http.MethodPost, "_bulk_docs", map[string]any{"docs": edits})
		d.do(http.MethodPost, "_bulk_docs", map[string]any{"docs": conflicts, "new_edits": false})
	}
}

// dealDocument repeats the id as name, since an index keeps no _id in a body.
func dealDocument(random *rand.Rand, id string) map[string]any {
	length := []int{0, 10, 10, 3000, 100_000}[random.IntN(5)]
	doc := map[string]any{"_id": id, "name": id, "n": random.Uint64(), "part": random.IntN(5), "text": strings.Repeat("é\n", length/2)}
	if random.IntN(8) == 0 {
		doc["_attachments"] = map[string]any{"note": map[string]any{"content_type": "text/plain", "data": []byte(id)}}
	}
	return doc
}

func (d *dealtCouch) Faults() []converge.Fault {
	return []converge.Fault{
		{Name: "restart the server", Inflict: func(*converge.Scene) { d.couch.Restart(d.t) }},
		{Name: "compact the database", Inflict: func(*converge.Scene) { d.do(http.MethodPost, "_compact", map[string]any{}) }},
		{Name: "replay from an earlier position", Inflict: d.replay},
	}
}

// replay puts an earlier checkpoint back, as a leader does that wakes from a freeze.
func (d *dealtCouch) replay(s *converge.Scene) {
	s.AwaitEqual()
	earlier := d.do(http.MethodGet, "_local_docs?include_docs=true", nil).Get("rows").Array()
	s.Change()
	s.Change()
	s.AwaitEqual()
	s.Kill()
	for _, row := range earlier {
		if id := row.Get("id").Str; strings.HasPrefix(id, "_local/checkpoint-") {
			d.do(http.MethodPut, id, json.RawMessage(row.Get("doc").Raw))
		}
	}
	s.Start()
}

func (d *dealtCouch) Contents() (lines []string) {
	for _, row := range d.do(http.MethodGet, "_all_docs?include_docs=true", nil).Get("rows").Array() {
		if !strings.HasPrefix(row.Get("id").Str, "_design/") {
			lines = append(lines, d.Line(row.Get("doc").Raw))
		}
	}
	return lines
}

func (d *dealtCouch) Line(body string) string {
	doc := gjson.Parse(body)
	return fmt.Sprintf("%s %s n=%s text=%.4x note=%s", doc.Get("name").Str, doc.Get("_rev").Str, doc.Get("n").Raw,
		sha256.Sum256([]byte(doc.Get("text").Str)), doc.Get("_attachments.note.digest").Str)
}
