package changes

import (
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
)

// sequence is a server's position, as the text to give back to it; "" for none.
//
// CouchDB's is opaque. Sync Gateway's is a number, "trigger:number", or
// "low:trigger:number", in which the trigger may be empty.
type sequence string

// UnmarshalJSON takes a string or a number. CouchDB sends null between the rows of seq_interval.
func (s *sequence) UnmarshalJSON(text []byte) error {
	switch {
	case string(text) == "null":
		return nil
	case text[0] == '"':
		return json.Unmarshal(text, (*string)(s))
	}
	*s = sequence(text)
	return nil
}

// reaches reports whether s is known to be at or past other. Only the plain numbers
// of Couchbase have an order, and it gives 0 for a database that is offline.
func (s sequence) reaches(other sequence) bool {
	a, errA := strconv.ParseUint(string(s), 10, 64)
	b, errB := strconv.ParseUint(string(other), 10, 64)
	return errA == nil && errB == nil && a >= b && b > 0
}

// trigger is the sequence of the grant or the revocation that made Sync Gateway list an older document, or "".
func (s sequence) trigger() string {
	parts := strings.Split(string(s), ":")
	if len(parts) < 2 {
		return ""
	}
	return parts[len(parts)-2]
}

// place is the number by which Couchbase orders a row in its feed, or 0.
func (s sequence) place() uint64 {
	text := s.trigger()
	if text == "" {
		text = string(s[strings.LastIndexByte(string(s), ':')+1:])
	}
	number, _ := strconv.ParseUint(text, 10, 64)
	return number
}

// previous is the sequence after which a Couchbase feed lists the row at s.
func (s sequence) previous() sequence { return sequence(strconv.FormatUint(max(s.place(), 1)-1, 10)) }
