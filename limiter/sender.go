package limiter

import (
	"fmt"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/idtrack"
)

// sender returns who sent m, or "". The result may share m's memory.
func (r *Rules) sender(m *connector.Message) string {
	var name string
	switch {
	case r.Exempt != nil && r.Exempt(m):
	case r.Field != "":
		name = field(m.Data, r.Field).String()
	case r.Header != "":
		name = header(m.Header, r.Header)
	default:
		name = token(m.Subject, r.SubjectToken)
	}
	if len(name) <= idtrack.MaxName && !utf8.ValidString(name) {
		return spellOut(name)
	}
	return name
}

func (r *Rules) forced(m *connector.Message) bool {
	return r.ForceField != "" && field(m.Data, r.ForceField).Type == gjson.True
}

// field reads the body in place, where gjson.GetBytes would allocate for every message.
func field(body []byte, path string) gjson.Result {
	return gjson.Get(unsafe.String(unsafe.SliceData(body), len(body)), path) //nolint:gosec // nobody changes a message's body
}

func header(h connector.Header, name string) string {
	if value := h.Get(name); value != "" {
		return value
	}
	// Some clients change the case of header names. The least match wins, so that a replay agrees.
	found := ""
	for other := range h {
		if strings.EqualFold(other, name) && (found == "" || other < found) {
			found = other
		}
	}
	return h.Get(found)
}

// token returns the nth token, counted from 1, or the whole subject for -1.
func token(subject string, n int) string {
	if n < 0 {
		return subject
	}
	for token := range strings.SplitSeq(subject, ".") {
		n--
		if n == 0 {
			return token
		}
	}
	return ""
}

// spellOut writes bytes that are not UTF-8 as \xNN. JSON cannot carry them, so
// the sender would otherwise come back from a file or a peer as someone else.
func spellOut(name string) string {
	var text []byte
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError && size == 1 {
			text = fmt.Appendf(text, `\x%02x`, name[0])
		} else {
			text = append(text, name[:size]...)
		}
		name = name[size:]
	}
	return string(text)
}
