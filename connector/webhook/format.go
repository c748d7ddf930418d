package webhook

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"regexp"
	"strings"

	"github.com/fxamacker/cbor/v2"
	"github.com/tidwall/gjson"
	"github.com/vmihailenco/msgpack/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"gopkg.in/yaml.v3"
)

// maxFormBytes bounds a form, in which each value repeats all the names above it.
const maxFormBytes = 64 << 20

var errNotAnObject = errors.New("it is not a JSON object")

// format is one value of the setting. It gives the same bytes for the same body, as a repeated request must have.
type format struct {
	contentType string
	// convert is nil if the bytes go as they are.
	convert func(gjson.Result) ([]byte, error)
}

func formatNamed(name string) (format, bool) {
	f, known := map[string]format{
		"json":    {"application/json", nil},
		"xml":     {"application/xml", toXML},
		"form":    {"application/x-www-form-urlencoded", toForm},
		"msgpack": {"application/msgpack", toMsgpack},
		"cbor":    {"application/cbor", toCBOR},
		"bson":    {"application/bson", toBSON},
		"yaml":    {"application/yaml", toYAML},
	}[name]
	return f, known
}

func (f format) encode(body []byte) ([]byte, error) {
	if f.convert == nil {
		return body, nil
	}
	document, err := parse(body)
	if err != nil {
		return nil, err
	}
	return f.convert(document)
}

func toMsgpack(document gjson.Result) ([]byte, error) {
	value, err := model{object: asMap, huge: func(n *big.Int) any {
		if n.IsUint64() {
			return n.Uint64()
		}
		return n.String()
	}}.of(document)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := msgpack.NewEncoder(&out).SetSortMapKeys(true)
	encoder.UseCompactInts(true)
	err = encoder.Encode(value)
	return out.Bytes(), err
}

func toCBOR(document gjson.Result) ([]byte, error) {
	value, err := model{object: asMap, huge: func(n *big.Int) any { return n }}.of(document)
	if err != nil {
		return nil, err
	}
	mode, err := cbor.EncOptions{Sort: cbor.SortCoreDeterministic}.EncMode()
	if err != nil {
		return nil, err
	}
	return mode.Marshal(value)
}

func toBSON(document gjson.Result) ([]byte, error) {
	if !document.IsObject() {
		return nil, errNotAnObject
	}
	value, err := model{
		object: func(names []string, values []any) any {
			object := make(bson.D, len(names))
			for i, name := range names {
				object[i] = bson.E{Key: name, Value: values[i]}
			}
			return object
		},
		huge: func(n *big.Int) any {
			if decimal, exact := bson.ParseDecimal128FromBigInt(n, 0); exact {
				return decimal
			}
			return n.String()
		},
	}.of(document)
	if err != nil {
		return nil, err
	}
	return bson.Marshal(value)
}

func toYAML(document gjson.Result) ([]byte, error) { return yaml.Marshal(yamlNode(document)) }

func yamlNode(value gjson.Result) *yaml.Node {
	if value.Type == gjson.String {
		// Quoted, so that no reader takes "no" or "1:30" for anything but text.
		return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value.Str}
	}
	if value.Type != gjson.JSON {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: value.Raw}
	}
	node := &yaml.Node{Kind: yaml.SequenceNode}
	if value.IsObject() {
		node.Kind = yaml.MappingNode
	}
	value.ForEach(func(name, inner gjson.Result) bool {
		if node.Kind == yaml.MappingNode {
			node.Content = append(node.Content, yamlNode(name))
		}
		node.Content = append(node.Content, yamlNode(inner))
		return true
	})
	return node
}

func toForm(document gjson.Result) ([]byte, error) {
	if !document.IsObject() {
		return nil, errNotAnObject
	}
	form, size := url.Values{}, 0
	var add func(path string, value gjson.Result) error
	add = func(path string, value gjson.Result) error {
		size += len(path)
		if size > maxFormBytes {
			return fmt.Errorf("its names would take more than %d MiB", maxFormBytes>>20)
		}
		if value.Type != gjson.JSON {
			form.Add(path, text(value))
			return nil
		}
		return each(value, func(name string, inner gjson.Result) error { return add(path+"."+name, inner) })
	}
	err := each(document, add)
	return []byte(form.Encode()), err
}

var xmlName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9._-]*$`)

func toXML(document gjson.Result) ([]byte, error) {
	out := bytes.NewBufferString(xml.Header)
	encoder := xml.NewEncoder(out)
	if err := writeElement(encoder, "doc", document); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}

func writeElement(encoder *xml.Encoder, name string, value gjson.Result) error {
	// The encoder would put U+FFFD in their place without a word.
	if strings.ContainsFunc(name, illegalInXML) || strings.ContainsFunc(value.Str, illegalInXML) {
		return fmt.Errorf("the field %.80q holds a control character, which XML cannot carry", name)
	}
	start := xml.StartElement{Name: xml.Name{Local: name}}
	if !xmlName.MatchString(name) {
		start = xml.StartElement{Name: xml.Name{Local: "field"}, Attr: []xml.Attr{{Name: xml.Name{Local: "name"}, Value: name}}}
	}
	if value.Type == gjson.Null {
		start.Attr = append(start.Attr, xml.Attr{Name: xml.Name{Local: "null"}, Value: "true"})
	}
	if value.Type != gjson.JSON {
		return encoder.EncodeElement(text(value), start)
	}
	if err := encoder.EncodeToken(start); err != nil {
		return err
	}
	err := each(value, func(name string, inner gjson.Result) error {
		if value.IsArray() {
			name = "item"
		}
		return writeElement(encoder, name, inner)
	})
	if err != nil {
		return err
	}
	return encoder.EncodeToken(start.End())
}

func illegalInXML(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
}
