package migrate

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// content stands for a message where it has to be known without provenance headers.
type content [sha256.Size]byte

func contentOf(subject string, body []byte) content {
	hash := sha256.New()
	hash.Write([]byte(subject + " "))
	hash.Write(body)
	return content(hash.Sum(nil))
}

// wanted is the content of a source message's copy.
func (p *pair) wanted(original *connector.Message) content {
	subject := p.mapping.Apply(original.Subject)
	return contentOf(subject, p.body.Translate(subject, original.Data))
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
	subject := p.mapping.Apply(original.Subject)
	switch {
	case copied.Subject == subject, p.target.info.Config.SubjectTransform != nil:
	case how == byOldTool && copied.Subject == p.mapping.Legacy(original.Subject):
	default:
		return fmt.Sprintf("the subject should be %s", subject)
	}
	switch {
	case bytes.Equal(copied.Data, p.body.Translate(subject, original.Data)):
	case how != byOldTool || !bytes.Equal(copied.Data, original.Data):
		return "the body differs"
	}
	switch {
	case how == byOldTool:
		return ""
	case how == restored && bytes.Equal(original.RawHeader, copied.RawHeader):
		return ""
	case how == restored:
		return "the headers differ"
	case how == verbatim && p.keepsEveryLine(original.RawHeader, copied.RawHeader):
		return ""
	case how == verbatim:
		return cmp.Or(p.decodedDifference(original.RawHeader, copied.RawHeader, how), "the headers differ in their order or their bytes")
	}
	return p.decodedDifference(original.RawHeader, copied.RawHeader, how)
}

// keepsEveryLine reports whether a copy has the publisher's lines, byte for byte and in order, and no others but sr's own.
func (p *pair) keepsEveryLine(original, copied []byte) bool {
	firstLine := []byte(header.Start)
	if len(original) > 0 {
		firstLine = header.FirstLine(original)
	}
	have := inertLines(copied)
	dropLast := func(prefix string) {
		for i, line := range slices.Backward(have) {
			if strings.HasPrefix(line, prefix) {
				have = slices.Delete(have, i, i+1)
				return
			}
		}
	}
	dropLast(provenance.SourceHeader + ":")
	dropLast(provenance.CopyHeader + ":")
	if p.isOwnID(string(header.Last(copied, nats.MsgIdHdr))) && header.Get(copied, nats.MsgIdHdr) != header.Get(original, nats.MsgIdHdr) {
		dropLast(provenance.MsgIDHeader + ":")
	}
	return bytes.Equal(header.FirstLine(copied), firstLine) && slices.Equal(have, inertLines(original))
}

func (p *pair) isOwnID(id string) bool { return p.names.MadeID(id) || p.replays.MadeID(id) }

// inertLines gives a block's lines in their inert form, which is the same whatever the target lets a header do.
func inertLines(block []byte) (lines []string) {
	for line := range header.Lines(block) {
		name, value, hasColon := header.Split(line)
		if !hasColon {
			lines = append(lines, string(line))
		} else if inert := (provenance.HeaderRules{}).Rename(string(name), string(value)); inert != "" || len(name) == 0 {
			lines = append(lines, inert+string(line[len(name):]))
		}
	}
	return lines
}

// decodedDifference compares headers by name, for a copy that may have been through a client library's map.
func (p *pair) decodedDifference(original, copied []byte, how making) string {
	decoded := header.Decode(copied)
	id := header.Get(copied, nats.MsgIdHdr)
	if id != header.Get(original, nats.MsgIdHdr) && (how == bare || p.isOwnID(id)) {
		delete(decoded, nats.MsgIdHdr)
	}
	want, have := inertByName(header.Decode(original)), inertByName(decoded)
	if how == bare { // it may have had no room for the longer names
		isRenamed := func(name string, _ []string) bool {
			return name == provenance.MsgIDHeader || strings.HasPrefix(name, provenance.InertPrefix)
		}
		maps.DeleteFunc(want, isRenamed)
		maps.DeleteFunc(have, isRenamed)
	} else {
		for _, name := range []string{provenance.SourceHeader, provenance.CopyHeader} {
			have[name] = have[name][:len(have[name])-1]
		}
	}
	for name, values := range want {
		if !slices.Equal(values, have[name]) {
			return fmt.Sprintf("the header %s differs", strings.TrimPrefix(name, provenance.InertPrefix))
		}
	}
	for name, values := range have {
		if len(values) > 0 && want[name] == nil {
			return fmt.Sprintf("the header %s was added", strings.TrimPrefix(name, provenance.InertPrefix))
		}
	}
	return ""
}

func inertByName(decoded map[string][]string) map[string][]string {
	inert := map[string][]string{}
	for name, values := range decoded {
		for _, value := range values {
			if renamed := header.EscapeName(provenance.HeaderRules{}.Rename(name, value)); renamed != "" {
				inert[renamed] = append(inert[renamed], strings.TrimSpace(value))
			}
		}
	}
	for name, values := range inert {
		if name == provenance.MsgIDHeader || strings.HasPrefix(name, provenance.InertPrefix) {
			slices.Sort(values) // two headers may have become this one, in either order
		}
	}
	return inert
}
