package migrate

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

// content stands for a message where it has to be known without a mark.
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

// stamping is how a copy says where it came from.
type stamping int

const (
	marked stamping = iota
	byOldTool
	bare
)

// difference says how a copy is not what the flow makes of original, or gives "".
func (p *pair) difference(original, copied *connector.Message, how stamping) string {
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
	plain := len(original.Header) == 0 && len(copied.Header) == 2 && len(copied.Header[provenance.SourceHeader]) == 1 && len(copied.Header[provenance.MarkHeader]) == 1
	if how == byOldTool || how == marked && plain {
		return ""
	}
	return p.headerDifference(original.Header, copied.Header, how)
}

// headerDifference compares headers in their inert form, which is the same whatever the target lets them do.
func (p *pair) headerDifference(original, copied connector.Header, how stamping) string {
	id := copied.Get(nats.MsgIdHdr)
	if id != original.Get(nats.MsgIdHdr) && (how == bare || p.names.MadeID(id) || p.replays.MadeID(id)) {
		copied = maps.Clone(copied)
		delete(copied, nats.MsgIdHdr) // sr's own
	}
	want, have := connector.Header{}, connector.Header{}
	provenance.HeaderRules{}.Translate(want, original)
	provenance.HeaderRules{}.Translate(have, copied)
	if how == bare {
		provenance.DropRenamed(want)
		provenance.DropRenamed(have)
	} else {
		for _, name := range []string{provenance.SourceHeader, provenance.MarkHeader} {
			if have[name] = have[name][:len(have[name])-1]; len(have[name]) == 0 {
				delete(have, name)
			}
		}
	}
	for name, values := range want {
		if !sameValues(name, values, have[name]) {
			return fmt.Sprintf("the header %s differs", strings.TrimPrefix(name, provenance.InertPrefix))
		}
		delete(have, name)
	}
	for name := range have {
		return fmt.Sprintf("the header %s was added", strings.TrimPrefix(name, provenance.InertPrefix))
	}
	return ""
}

func sameValues(name string, want, have []string) bool {
	if len(want) > 1 && (name == provenance.MsgIDHeader || strings.HasPrefix(name, provenance.InertPrefix)) {
		// Two headers may have become this one, in either order.
		want, have = slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(have))
	}
	// A client trims the values that it sends.
	return slices.EqualFunc(want, have, func(a, b string) bool { return strings.TrimSpace(a) == strings.TrimSpace(b) })
}
