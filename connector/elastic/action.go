package elastic

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// maxID is the server's limit. One id beyond it would fail its whole request.
const maxID = 512

// actions turns messages into the lines of a bulk request.
type actions struct {
	target       *target
	keys         *lanes.Keys
	watch        *watch
	leavesStrays bool
	// updates counts those of the message with the sequence counted. Only admit uses them.
	updates map[document]int
	counted uint64
}

type document struct{ index, id string }

// admit gives the item its external version, as its stamp. An update cannot have one.
func (a *actions) admit(item *lanes.Item) error {
	version, err := versionOf(item.Message)
	if err != nil {
		return err
	}
	if item.Op == connector.Put || item.Op == connector.Delete {
		item.Stamp = version
	}
	if version > 0 && item.Parts > maxUpdates {
		if err := a.countUpdate(item); err != nil {
			return err
		}
	}
	// A deletion's version is forgotten within a minute, and the parts of a
	// message have one version, so neither keeps out an older item that is retried.
	item.Shares = item.Event || item.Op == connector.Put && version > 0 && item.Parts <= 1 && !a.mayHaveStrays(item)
	return nil
}

// countUpdate refuses an update that would use up the next message's version, which could then pass for a replay.
func (a *actions) countUpdate(item *lanes.Item) error {
	if seq := sequenceOf(item.Message); seq != a.counted {
		a.counted, a.updates = seq, map[document]int{}
	}
	if item.Stamp > 0 {
		return nil
	}
	index, _ := a.target.indices.Choose(item.Message) // one without is refused later
	doc := document{index, item.Lane}
	a.updates[doc]++
	if a.updates[doc] > maxUpdates {
		return fmt.Errorf("one message may update a document at most %d times: have the mapping function merge its updates", maxUpdates)
	}
	return nil
}

// appendLines adds the item to a request's body. After an error, the result is not to be used.
func (a *actions) appendLines(out []byte, item *lanes.Item) ([]byte, error) {
	out, err := a.appendAction(out, item)
	if err != nil || item.Op == connector.Delete {
		return out, err
	}
	var before, after string
	switch item.Op {
	case connector.Update:
		before, after = `{"doc_as_upsert":true,"doc":`, "}"
	case connector.Script:
		before, after = `{"scripted_upsert":true,"upsert":{},"script":`, "}"
	}
	out, err = appendObject(append(out, before...), item.Data)
	return append(append(out, after...), '\n'), err
}

func (a *actions) appendAction(out []byte, item *lanes.Item) ([]byte, error) {
	_, index, err := a.target.destination(item.Message)
	if err != nil {
		return nil, err
	}
	id := a.keys.DocumentID(item)
	if len(id) > maxID {
		return nil, fmt.Errorf("the document id has %d bytes, and the limit is %d", len(id), maxID)
	}
	if !utf8.ValidString(id) {
		return nil, fmt.Errorf("the document id %q is not UTF-8", id)
	}
	routing, err := a.routing(item)
	if err != nil {
		return nil, fmt.Errorf("the message has no routing: %w", err)
	}

	switch item.Op {
	case connector.Put:
		out = append(out, `{"index":{`...)
	case connector.Delete:
		out = append(out, `{"delete":{`...)
	default:
		out = append(out, `{"update":{"retry_on_conflict":3,`...)
	}
	out = appendAddress(out, index, id, routing)
	if item.Stamp > 0 {
		out = strconv.AppendUint(append(out, `,"version":`...), item.Stamp, 10)
		if item.Parts > 1 {
			// Two parts may be for one document.
			out = append(out, `,"version_type":"external_gte"`...)
		} else {
			out = append(out, `,"version_type":"external"`...)
		}
	}
	return append(out, "}}\n"...), nil
}

func appendAddress(out []byte, index, id, routing string) []byte {
	out = gjson.AppendJSONString(append(out, `"_index":`...), index)
	out = gjson.AppendJSONString(append(out, `,"_id":`...), id)
	if routing != "" {
		out = gjson.AppendJSONString(append(out, `,"routing":`...), routing)
	}
	return out
}

func (a *actions) routing(item *lanes.Item) (string, error) {
	if item.Route != nil && item.Route.Routing != "" {
		return item.Route.Routing, nil
	}
	selector := a.target.settings.routing()
	if !selector.IsSet() || item.Barrier {
		return "", nil
	}
	routing, err := selector.Read(item.Message)
	if err != nil && item.Op == connector.Delete && a.leavesStrays && item.Route == nil {
		// A deletion carries no document. Any routing serves, since the copies under all others are strays.
		return a.keys.DocumentID(item), nil
	}
	return routing, err
}

// appendObject adds a JSON object on one line, without its member _id, and otherwise as it is.
func appendObject(out, body []byte) ([]byte, error) {
	body = bytes.Trim(body, " \t\r\n")
	if !validJSON(body) || body[0] != '{' || !utf8.Valid(body) {
		return nil, errors.New("the body is not a JSON object in UTF-8")
	}
	start := len(out)
	// The name may be written with escapes, each of which begins as this one does.
	if bytes.Contains(body, []byte(`"_id"`)) || bytes.Contains(body, []byte(`\u00`)) {
		out = appendWithoutID(out, body)
	} else {
		out = append(out, body...)
	}
	// In valid JSON a line break is only ever white space.
	for rest := out[start:]; ; {
		at := bytes.IndexByte(rest, '\n')
		if at < 0 {
			return out, nil
		}
		rest[at], rest = ' ', rest[at+1:]
	}
}

// validJSON leaves long text to the standard library, which is a few times slower but does not recurse.
func validJSON(text []byte) bool {
	if len(text) > 64<<10 {
		return json.Valid(text)
	}
	return gjson.ValidBytes(text)
}

func appendWithoutID(out, object []byte) []byte {
	out = append(out, '{')
	empty := len(out)
	gjson.ParseBytes(object).ForEach(func(name, value gjson.Result) bool {
		if name.Str != "_id" {
			if len(out) > empty {
				out = append(out, ',')
			}
			out = append(append(append(out, name.Raw...), ':'), value.Raw...)
		}
		return true
	})
	return append(out, '}')
}
