package provenance

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// BodyRules say what becomes of a message's body. The zero value changes none.
//
// Only an object store under a new name needs any: clients write an object's
// next metadata to the bucket that its present metadata names.
type BodyRules struct {
	// metadata starts the target's subjects that hold metadata.
	metadata string
	from     string
	// to is a JSON string.
	to []byte
}

// NewBodyRules gives the rules of a flow from stream to targetStream.
func NewBodyRules(stream, targetStream string) BodyRules {
	fromKind, from := subjects.Bucket(stream)
	toKind, to := subjects.Bucket(targetStream)
	if fromKind != subjects.ObjectStore || toKind != subjects.ObjectStore || from == to {
		return BodyRules{}
	}
	quoted, _ := json.Marshal(to) // a string always encodes
	return BodyRules{metadata: "$O." + to + ".M.", from: from, to: quoted}
}

// Translate gives the body of the copy that goes to subject. It leaves body as
// it is, and keeps every byte but those of the bucket's name.
func (r BodyRules) Translate(subject string, body []byte) []byte {
	if r.metadata == "" || !strings.HasPrefix(subject, r.metadata) || !gjson.ValidBytes(body) {
		return body
	}
	// A link to another bucket stays one.
	if link := gjson.GetBytes(body, "options.link.bucket"); link.Str == r.from {
		body = r.replace(body, link)
	}
	return r.replace(body, gjson.GetBytes(body, "bucket"))
}

func (r BodyRules) replace(body []byte, name gjson.Result) []byte {
	if name.Type != gjson.String {
		return body
	}
	return slices.Concat(body[:name.Index], r.to, body[name.Index+len(name.Raw):])
}
