package idtrack

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Entries are read with gjson and written by hand: encoding/json takes several
// seconds, and as many hundred megabytes, over a million of them.

// AppendJSON appends the entry as Choria Stream Replicator gossips it.
func (e Entry) AppendJSON(b []byte) []byte {
	b = gjson.AppendJSONString(append(e.appendOpen(b), `,"value":`...), e.Name)
	return append(b, '}')
}

// appendOpen appends the entry without its name, and leaves the object open.
func (e Entry) appendOpen(b []byte) []byte {
	b = e.Seen.Time().AppendFormat(append(b, `{"seen":"`...), time.RFC3339Nano)
	b = e.Copied.Time().AppendFormat(append(b, `","copied":"`...), time.RFC3339Nano)
	b = append(b, '"')
	if e.Advised {
		b = append(b, `,"advised":true`...)
	}
	return strconv.AppendUint(append(b, `,"size":`...), uint64(e.Size), 10)
}

// appendJSON appends the event as encoding/json would.
func (e Event) appendJSON(b []byte) []byte {
	b = gjson.AppendJSONString(append(b, `{"value":`...), e.Name)
	b = e.At.Time().AppendFormat(append(b, `,"at":"`...), time.RFC3339Nano)
	b = e.Seen.Time().AppendFormat(append(b, `","seen":"`...), time.RFC3339Nano)
	b = strconv.AppendUint(append(b, `","number":`...), e.Number, 10)
	return append(append(append(b, `,"event":"`...), e.Kind.String()...), `"}`...)
}

// ParseEntry reads one message of gossip.
func ParseEntry(text []byte) (Entry, error) {
	if !json.Valid(text) {
		return Entry{}, errors.New("not JSON")
	}
	e, err := parseEntry(gjson.ParseBytes(text))
	if err != nil {
		return Entry{}, err
	}
	e.Name = strings.Clone(e.Name)
	return e, checkName(e.Name)
}

func checkName(name string) error {
	if name == "" || len(name) > MaxName {
		return fmt.Errorf("a sender's name has %d bytes, not 1 to %d", len(name), MaxName)
	}
	return nil
}

func parseEntry(object gjson.Result) (e Entry, err error) {
	if !object.IsObject() {
		return e, errors.New("not a JSON object")
	}
	object.ForEach(func(key, value gjson.Result) bool {
		valid, kind := true, "an RFC 3339 time"
		switch strings.ToLower(key.Str) {
		case "seen":
			e.Seen, valid = parseTime(value.Str)
		case "copied":
			e.Copied, valid = parseTime(value.Str)
		case "size":
			e.Size, valid, kind = uint32(min(max(value.Num, 0), math.MaxInt32)), value.Type == gjson.Number, "a number"
		case "advised":
			e.Advised, valid, kind = value.Type == gjson.True, value.IsBool(), "true or false"
		case "value":
			e.Name, valid, kind = value.Str, value.Type == gjson.String, "a string"
		}
		if !valid && value.Type != gjson.Null {
			err = fmt.Errorf("%s is %.40s, not %s", key.Str, value.Raw, kind)
		}
		return err == nil
	})
	return e, err
}

func parseTime(text string) (Time, bool) {
	t, err := time.Parse(time.RFC3339, text)
	return At(t), err == nil
}

// MarshalText writes t in RFC 3339.
func (t Time) MarshalText() ([]byte, error) { return t.Time().MarshalText() }

// UnmarshalText reads what MarshalText wrote.
func (t *Time) UnmarshalText(text []byte) error {
	var valid bool
	if *t, valid = parseTime(string(text)); !valid {
		return fmt.Errorf("%.40q is not an RFC 3339 time", text)
	}
	return nil
}

// UnmarshalText reads a kind's name.
func (k *Kind) UnmarshalText(text []byte) error {
	for kind := range Kinds {
		if kind.String() == string(text) {
			*k = kind
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a kind of event", text)
}
