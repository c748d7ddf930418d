package lanes

import (
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

// wholeSubject is the token number that stands for all of them.
const wholeSubject = -1

// Selector finds a value in a message: in a JSON field, a header or a subject token.
type Selector struct {
	// Name begins the three keys of the flow that set it, such as "key" for key_field.
	Name string
	// Field is a gjson path.
	Field, Header string
	// Token counts from 1, and -1 is the whole subject.
	Token int
}

// IsSet reports whether s names a place.
func (s Selector) IsSet() bool { return s.Field != "" || s.Header != "" || s.Token != 0 }

// Validate reports the mistakes in s.
func (s Selector) Validate(mistake config.Report) {
	const onlyOne = "set only one of %[1]s_field, %[1]s_header and %[1]s_subject_token"
	switch {
	case s.Token < wholeSubject:
		mistake(s.Name+"_subject_token", "counts from 1, or is -1 for the whole subject")
	case s.Token != 0 && (s.Field != "" || s.Header != ""):
		mistake(s.Name+"_subject_token", onlyOne, s.Name)
	case s.Field != "" && s.Header != "":
		mistake(s.Name+"_header", onlyOne, s.Name)
	}
}

// Read returns the value in m, or an error that says why there is none.
func (s Selector) Read(m *connector.Message) (string, error) {
	switch {
	case s.Field != "":
		if value := scalar(m.Data, s.Field); value != "" {
			return value, nil
		}
		return "", fmt.Errorf("%s_field %q %s", s.Name, s.Field, whyNoField(m, s.Field))
	case s.Header != "":
		if value := m.Header.Get(s.Header); value != "" {
			return value, nil
		}
		return "", fmt.Errorf("%s_header %q is missing or empty", s.Name, s.Header)
	case s.Token == wholeSubject && m.Subject != "":
		return m.Subject, nil
	}
	number := 0
	for token := range strings.SplitSeq(m.Subject, ".") {
		number++
		if number == s.Token && token != "" {
			return token, nil
		}
	}
	return "", fmt.Errorf("%s_subject_token %d is not in the subject %q", s.Name, s.Token, m.Subject)
}

// scalar returns the text, number or boolean at path, or "". A number keeps its digits.
func scalar(body []byte, path string) string {
	switch value := gjson.GetBytes(body, path); value.Type {
	case gjson.String:
		return value.Str
	case gjson.Number, gjson.True, gjson.False:
		return value.Raw
	default:
		return ""
	}
}

func whyNoField(m *connector.Message, path string) string {
	switch value := gjson.GetBytes(m.Data, path); {
	case value.Type == gjson.JSON:
		return "holds an object or a list, not one value"
	case value.Exists():
		return "is null or empty"
	case m.Op == connector.Delete:
		return "is missing, since a deletion does not carry its document"
	default:
		return "is missing from the body"
	}
}
