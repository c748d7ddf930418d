package advisor

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/segmentio/ksuid"

	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// Protocol names the format of an [Advisory].
const Protocol = "io.choria.sr.v2.age_advisory"

// Advisory is the body of an advisory. Times are the source's, in Unix seconds.
type Advisory struct {
	Protocol string `json:"protocol"`
	// EventID is a KSUID, the same whichever node makes the advisory, and however often.
	EventID      string `json:"event_id"`
	InspectField string `json:"inspect_field"`
	// Age is the seconds from Seen to Timestamp.
	Age        float64 `json:"age"`
	Seen       int64   `json:"seen"`
	Replicator string  `json:"replicator"`
	// Timestamp is when the event fell due.
	Timestamp int64  `json:"timestamp"`
	Event     string `json:"event"`
	Value     string `json:"value"`
}

// Parse reads an advisory's body.
func Parse(body []byte) (Advisory, error) {
	var a Advisory
	if err := json.Unmarshal(body, &a); err != nil {
		return Advisory{}, err
	}
	if a.Event == "" || a.Value == "" {
		return Advisory{}, errors.New("it names no event or no sender")
	}
	return a, nil
}

func (a *Advisor) body(e idtrack.Event, id ksuid.KSUID) []byte {
	body, _ := json.Marshal(Advisory{ //nolint:errchkjson // strings and finite numbers
		Protocol: Protocol, EventID: id.String(), InspectField: a.InspectField, Replicator: a.Site,
		Age: time.Duration(e.At - e.Seen).Round(time.Second).Seconds(), Seen: e.Seen.Time().Unix(), Timestamp: e.At.Time().Unix(),
		Event: e.Kind.String(), Value: e.Name,
	})
	return body
}

// IsAdvisory reports whether a message is an advisory on a subject that the template gives.
func IsAdvisory(template, subject string, body []byte) bool {
	return bytes.HasPrefix(body, []byte(`{"protocol":"`+Protocol+`"`)) && subjects.Match(pattern(template), subject)
}

// flowTagSize is how many bytes of an id's payload tell its flow.
const flowTagSize = 3

func flowDigest(site, stream, flow string) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%q%q%q", site, stream, flow))
}

func (a *Advisor) eventID(e idtrack.Event) ksuid.KSUID {
	text := binary.BigEndian.AppendUint64(append(a.flow[:], byte(e.Kind)), uint64(e.At))
	payload := sha256.Sum256(append(text, e.Name...))
	copy(payload[:], a.flow[:flowTagSize])
	id, _ := ksuid.FromParts(e.At.Time(), payload[:16]) // fails only for another length
	return id
}

const (
	// A server closes a connection whose subject and reply pass 4 KiB, and the
	// subjects of a stream are held in memory. These leave any host name whole.
	maxNameInSubject = 512
	maxNameTokens    = 16
)

// subject fills in the template. A name keeps its dots if dotted is set and that makes valid tokens.
func subject(template string, e idtrack.Event, dotted bool) string {
	parts := strings.SplitN(e.Name, ".", maxNameTokens)
	for i, part := range parts {
		dotted = dotted && part != ""
		parts[i] = subjects.Token(part)
	}
	name := strings.Join(parts, ".")
	if !dotted {
		name = subjects.Token(e.Name)
	}
	if len(name) > maxNameInSubject {
		digest := sha256.Sum256([]byte(e.Name))
		name = fmt.Sprintf("%s~%x", strings.ToValidUTF8(subjects.Token(e.Name)[:maxNameInSubject/2], ""), digest[:12])
	}
	// The name goes in last, so that nothing in it is taken for a placeholder.
	return strings.ReplaceAll(strings.ReplaceAll(template, "%s", e.Kind.String()), "%v", name)
}

// pattern returns a subject pattern that matches every advisory of a subject template.
func pattern(template string) string {
	tokens := strings.Split(template, ".")
	for i, token := range tokens {
		if strings.Contains(token, "%v") {
			return strings.Join(append(tokens[:i], ">"), ".")
		}
		if strings.Contains(token, "%s") {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}
