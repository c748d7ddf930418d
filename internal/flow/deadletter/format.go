package deadletter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/streamreplicator/sr/connector"
)

// maxEncoded bounds one encoded letter. It is four times a NATS server's largest message.
const maxEncoded = 256 << 20

// record is a letter as it is stored.
type record struct {
	Version     int           `json:"version"`
	ID          text          `json:"id"`
	Time        time.Time     `json:"time"`
	Site        text          `json:"site"`
	Flow        text          `json:"flow"`
	Stream      text          `json:"stream"`
	Cause       text          `json:"cause"`
	Identity    text          `json:"source_identity,omitempty"`
	Events      bool          `json:"source_events,omitempty"`
	Many        bool          `json:"source_many_collections,omitempty"`
	Sequence    uint64        `json:"sequence,omitempty"`
	Position    text          `json:"position,omitempty"`
	SourceTime  time.Time     `json:"source_time,omitzero"`
	ChangeID    text          `json:"change_id,omitempty"`
	KeyVersion  uint64        `json:"key_version,omitempty"`
	Part        uint16        `json:"part,omitempty"`
	Parts       uint16        `json:"parts,omitempty"`
	Subject     text          `json:"subject"`
	Key         text          `json:"key,omitempty"`
	Collection  text          `json:"collection,omitempty"`
	Op          string        `json:"op"`
	Route       *route        `json:"route,omitempty"`
	Headers     []namedValues `json:"headers,omitempty"`
	HeaderBlock text          `json:"header_block,omitempty"`
	Body        text          `json:"body"`
}

type route struct {
	ID      text `json:"id,omitempty"`
	Name    text `json:"name,omitempty"`
	Routing text `json:"routing,omitempty"`
	Cluster text `json:"cluster,omitempty"`
}

// namedValues is a header. It is no entry of a JSON object, since its name need not be text.
type namedValues struct {
	Name   text   `json:"name"`
	Values []text `json:"values"`
}

func opNames() []string {
	return []string{connector.Put: "put", connector.Delete: "delete", connector.Update: "update", connector.Script: "script"}
}

// MarshalJSON gives the letter as it is stored, on one line.
func (l Letter) MarshalJSON() ([]byte, error) {
	if int(l.Op) >= len(opNames()) {
		return nil, fmt.Errorf("unknown operation %d", l.Op)
	}
	r := record{
		Version: l.Version, ID: text(l.ID), Time: l.Time,
		Site: text(l.Site), Flow: text(l.Flow), Stream: text(l.Stream), Cause: text(l.Cause),
		Identity: text(l.Identity), Events: l.Events, Many: l.ManyCollections,
		Sequence: l.Position.Seq, Position: text(l.Position.Token), SourceTime: l.SourceTime,
		ChangeID: text(l.ChangeID), KeyVersion: l.KeyVersion, Part: l.Part, Parts: l.Parts,
		Subject: text(l.Subject), Key: text(l.Key), Collection: text(l.Collection), Op: opNames()[l.Op], HeaderBlock: text(l.RawHeader), Body: text(l.Body),
	}
	if to := l.Route; to != nil {
		r.Route = &route{ID: text(to.ID), Name: text(to.Name), Routing: text(to.Routing), Cluster: text(to.Cluster)}
	}
	for _, name := range slices.Sorted(maps.Keys(l.Header)) {
		h := namedValues{Name: text(name), Values: []text{}}
		for _, value := range l.Header[name] {
			h.Values = append(h.Values, text(value))
		}
		r.Headers = append(r.Headers, h)
	}
	line, err := marshalReadably(r)
	if len(line) >= maxEncoded {
		return nil, fmt.Errorf("a dead letter may be at most %d MiB", maxEncoded>>20)
	}
	return line, err
}

// UnmarshalJSON reads a stored letter. It refuses one of another version.
func (l *Letter) UnmarshalJSON(line []byte) error {
	var r record
	err := json.Unmarshal(line, &r)
	op := slices.Index(opNames(), r.Op)
	switch {
	case r.Version > FormatVersion:
		return fmt.Errorf("the letter is of version %d, and this program reads version %d", r.Version, FormatVersion)
	case err != nil:
		return err
	case r.Version != FormatVersion || r.ID == "" || op < 0:
		return errors.New("not a dead letter: it needs a version, an id and an op")
	}
	*l = Letter{
		Version: r.Version, ID: string(r.ID), Time: r.Time,
		Site: string(r.Site), Flow: string(r.Flow), Stream: string(r.Stream), Cause: string(r.Cause),
		Identity: string(r.Identity), Events: r.Events, ManyCollections: r.Many,
		Position: connector.Position{Seq: r.Sequence, Token: string(r.Position)}, SourceTime: r.SourceTime,
		ChangeID: string(r.ChangeID), KeyVersion: r.KeyVersion, Part: r.Part, Parts: r.Parts,
		Subject: string(r.Subject), Key: string(r.Key), Collection: string(r.Collection),
		Op: connector.Op(op),
	}
	if to := r.Route; to != nil {
		l.Route = &connector.Route{ID: string(to.ID), Name: string(to.Name), Routing: string(to.Routing), Cluster: string(to.Cluster)}
	}
	if r.HeaderBlock != "" {
		l.RawHeader = []byte(r.HeaderBlock)
	}
	if r.Body != "" {
		l.Body = []byte(r.Body)
	}
	if len(r.Headers) > 0 {
		l.Header = connector.Header{}
	}
	for _, h := range r.Headers {
		values := l.Header[string(h.Name)]
		for _, value := range h.Values {
			values = append(values, string(value))
		}
		l.Header[string(h.Name)] = values
	}
	return nil
}

// text is any bytes: a JSON string where they can be read, and {"base64": ...} where not.
type text string

type binary struct {
	Bytes []byte `json:"base64"`
}

func (t text) MarshalJSON() ([]byte, error) {
	unreadable := func(r rune) bool { return r < ' ' && r != '\n' && r != '\r' && r != '\t' }
	if !utf8.ValidString(string(t)) || strings.ContainsFunc(string(t), unreadable) {
		return json.Marshal(binary{Bytes: []byte(t)})
	}
	return marshalReadably(string(t))
}

func (t *text) UnmarshalJSON(value []byte) error {
	if !bytes.HasPrefix(value, []byte("{")) {
		return json.Unmarshal(value, (*string)(t))
	}
	var b binary
	if err := json.Unmarshal(value, &b); err != nil {
		return err
	}
	if b.Bytes == nil {
		return errors.New(`a value must be a string or {"base64": ...}`)
	}
	*t = text(b.Bytes)
	return nil
}

// marshalReadably leaves <, > and & as they are, so that grep finds them.
func marshalReadably[T record | string](value T) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(line.Bytes(), []byte("\n")), err
}
