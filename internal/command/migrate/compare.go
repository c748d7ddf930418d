package migrate

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// This file and compare_headers.go say what a copy must look like, as docs/headers.md does. They call none of the
// code that makes copies, on purpose: a fault there would otherwise be made on both sides of the comparison.

// content stands for a message where it has to be known without provenance headers.
type content [sha256.Size]byte

func contentOf(subject string, body []byte) content {
	hash := sha256.New()
	hash.Write([]byte(subject + " "))
	hash.Write(body)
	return content(hash.Sum(nil))
}

// bareContent is the content of m on subject, with the headers that even a bare copy keeps.
func bareContent(subject string, m *connector.Message) content {
	return contentOf(fmt.Sprint(subject, byName(m.RawHeader, isReserved)), m.Data)
}

// making is how a message came to be on the target.
type making int

const (
	verbatim making = iota
	// byFirstRelease has the publisher's headers in any order, and with their values trimmed.
	byFirstRelease
	byOldTool
	bare
	restored
	// foreign is not from this source at all.
	foreign
)

// difference says how a copy is not what the flow makes of original, or gives "".
func (p *pair) difference(original, copied *connector.Message, how making) string {
	return cmp.Or(p.subjectDifference(original, copied, how), p.bodyDifference(original, copied, how), p.headerDifference(original.RawHeader, copied.RawHeader, how))
}

func (p *pair) subjectDifference(original, copied *connector.Message, how making) string {
	subject := p.subjectOfCopy(original.Subject)
	switch {
	case copied.Subject == subject, p.transforms(subject):
		return ""
	case how == byOldTool && p.flow.TargetSubjectRemove != "" && copied.Subject == p.mapping.Legacy(original.Subject):
		return ""
	}
	return "the subject should be " + subject
}

// subjectOfCopy is the subject that the flow's settings give to a copy.
func (p *pair) subjectOfCopy(subject string) string {
	if kind, bucket := p.targetBucket(); kind != "" {
		// Clients look for a bucket's keys under its own name, whatever they were stored under at the source.
		if tokens := strings.SplitN(subject, ".", 3); len(tokens) == 3 && tokens[0] == kind {
			return kind + "." + bucket + "." + tokens[2]
		}
	}
	prefix, remove := p.flow.TargetSubjectPrefix, p.flow.TargetSubjectRemove
	if prefix == "" && remove == "" {
		return subject
	}
	prefix = strings.Trim(prefix, ".")
	if prefix != "" {
		subject = prefix + "." + subject
	}
	if strings.HasPrefix(remove, ".") && strings.HasSuffix(remove, ".") {
		subject = strings.ReplaceAll(subject, remove, ".")
	} else {
		subject = strings.ReplaceAll(subject, remove, "")
	}
	return strings.Join(strings.FieldsFunc(subject, func(r rune) bool { return r == '.' }), ".")
}

// targetBucket is the target's kind of bucket and its name. The kind is "" unless the source is one of the same kind.
func (p *pair) targetBucket() (kind, name string) {
	sourceKind, _ := subjects.Bucket(p.flow.Stream)
	kind, name = subjects.Bucket(p.flow.TargetStream)
	if kind != sourceKind {
		return "", ""
	}
	return kind, name
}

// transforms reports whether the target stores what is published to subject under a subject of its own choice.
// A bucket may not: its clients would not find the key.
func (p *pair) transforms(subject string) bool {
	transform := p.target.info.Config.SubjectTransform
	if transform == nil {
		return false
	}
	kind, _ := p.targetBucket()
	return kind == "" && subjects.Match(cmp.Or(transform.Source, ">"), subject)
}

func (p *pair) bodyDifference(original, copied *connector.Message, how making) string {
	same := bytes.Equal(original.Data, copied.Data)
	kind, to := p.targetBucket()
	if kind == subjects.ObjectStore && strings.HasPrefix(copied.Subject, "$O."+to+".M.") && (!same || how != byOldTool) {
		_, from := subjects.Bucket(p.flow.Stream)
		if want := objectInfo(original.Data); want != nil && (from != to || !same) {
			same = reflect.DeepEqual(movedObject(want, from, to), objectInfo(copied.Data))
		}
	}
	if !same {
		return "the body differs"
	}
	return ""
}

// objectInfo decodes an object's metadata, or gives nil.
func objectInfo(body []byte) (info map[string]any) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if !json.Valid(body) || decoder.Decode(&info) != nil {
		return nil
	}
	return info
}

// movedObject edits an object's metadata for a store with another name.
func movedObject(info map[string]any, from, to string) map[string]any {
	if _, named := info["bucket"].(string); named {
		info["bucket"] = to
	}
	options, _ := info["options"].(map[string]any)
	if link, _ := options["link"].(map[string]any); link["bucket"] == from {
		link["bucket"] = to
	}
	return info
}

func hasAnyPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}
