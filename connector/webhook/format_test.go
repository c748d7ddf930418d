package webhook

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/vmihailenco/msgpack/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"gopkg.in/yaml.v3"
)

const sample = `{"id":9007199254740993,"u":18446744073709551615,"huge":123456789012345678901234567890,
	"f":1.5,"s":"no <é>","a b":null,"list":[true,{"x":-1}],"none":[]}`

func encode(name, body string) ([]byte, error) {
	f, _ := formatNamed(name)
	return f.encode([]byte(body))
}

func TestFormatsKeepEveryDigit(t *testing.T) {
	asText := func(body []byte) (string, error) { return string(body), nil }
	by := func(unmarshal func([]byte, any) error) func([]byte) (string, error) {
		return func(body []byte) (string, error) {
			var document map[string]any
			err := unmarshal(body, &document)
			return fmt.Sprint(document), err
		}
	}
	withPointers, _ := cbor.DecOptions{BigIntDec: cbor.BigIntDecodePointer}.DecMode()
	const binary = "map[a b:<nil> f:1.5 huge:123456789012345678901234567890 id:9007199254740993 list:[true map[x:-1]] none:[] s:no <é> u:18446744073709551615]"

	for name, c := range map[string]struct {
		read func([]byte) (string, error)
		want string
	}{
		"json":    {asText, sample},
		"cbor":    {by(withPointers.Unmarshal), binary},
		"msgpack": {by(msgpack.Unmarshal), binary},
		"bson": {
			func(body []byte) (string, error) { return bson.Raw(body).String(), bson.Raw(body).Validate() },
			`{"id": {"$numberLong":"9007199254740993"},"u": {"$numberDecimal":"18446744073709551615"},` +
				`"huge": {"$numberDecimal":"123456789012345678901234567890"},"f": {"$numberDouble":"1.5"},` +
				`"s": "no \u003cé\u003e","a b": null,"list": [true,{"x": {"$numberLong":"-1"}}],"none": []}`,
		},
		"form": {asText, "a+b=&f=1.5&huge=123456789012345678901234567890&id=9007199254740993&list.0=true&list.1.x=-1&s=no+%3C%C3%A9%3E&u=18446744073709551615"},
		"xml": {asText, xml.Header + `<doc><id>9007199254740993</id><u>18446744073709551615</u><huge>123456789012345678901234567890</huge>` +
			`<f>1.5</f><s>no &lt;é&gt;</s><field name="a b" null="true"></field><list><item>true</item><item><x>-1</x></item></list><none></none></doc>`},
		"yaml": {asText, `"id": 9007199254740993
"u": 18446744073709551615
"huge": 123456789012345678901234567890
"f": 1.5
"s": "no <é>"
"a b": null
"list":
    - true
    - "x": -1
"none": []
`},
	} {
		body, err := encode(name, sample)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got, err := c.read(body); got != c.want || err != nil {
			t.Errorf("%s: got %s, %v\nwant %s", name, got, err, c.want)
		}
	}
}

func TestWhatAFormatCannotCarryIsRefused(t *testing.T) {
	for _, c := range [][3]string{
		{"cbor", "plain text", "not JSON"},
		{"yaml", "\"\xff\"", "UTF-8"},
		{"yaml", strings.Repeat("[", 101) + strings.Repeat("]", 101), "nested more than 100"},
		{"msgpack", "1e999", "beyond the range"},
		{"cbor", strings.Repeat("9", 1001), "1000 digits"},
		{"bson", "[1]", "not a JSON object"},
		{"bson", `{"a\u0000":1}`, "null"},
		{"form", "1", "not a JSON object"},
		{"xml", `{"a":"\u0001"}`, "control character"},
	} {
		if _, err := encode(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s of %.20q: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
}

func FuzzFormats(f *testing.F) {
	for _, seed := range []string{sample, `[{"":{}},"\ud800",-0]`, ` "text" `, `{"a":1,"a":2}`} {
		f.Add(seed)
	}
	deep, _ := cbor.DecOptions{MaxNestedLevels: 2 * maxDepth}.DecMode()
	readers := map[string]func([]byte) error{
		"xml":     func(b []byte) error { return xml.Unmarshal(b, new(struct{})) },
		"yaml":    func(b []byte) error { return yaml.Unmarshal(b, new(yaml.Node)) },
		"cbor":    deep.Wellformed,
		"form":    func(b []byte) error { _, err := url.ParseQuery(string(b)); return err },
		"msgpack": func(b []byte) error { return msgpack.Unmarshal(b, new(any)) },
		"bson":    func(b []byte) error { return bson.Raw(b).Validate() },
	}
	f.Fuzz(func(t *testing.T, body string) {
		for name, read := range readers {
			first, err := encode(name, body)
			if err != nil {
				continue
			}
			if second, _ := encode(name, body); !bytes.Equal(first, second) {
				t.Errorf("%s gave %q, then %q", name, first, second)
			}
			if err := read(first); err != nil {
				t.Errorf("%s gave %q: %v", name, first, err)
			}
		}
	})
}
