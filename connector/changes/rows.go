package changes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/connector"
)

// row is one entry of a feed.
type row struct {
	Seq sequence `json:"seq"`
	ID  string   `json:"id"`
	// Changes lists the winning revision first.
	Changes []revision `json:"changes"`
	Deleted bool       `json:"deleted"`
	// Removed lists channels that the document has left.
	Removed []string `json:"removed"`
	// Revoked says that the user has lost every channel through which it could read the document.
	Revoked bool           `json:"revoked"`
	Doc     jsontext.Value `json:"doc"`
}

type revision struct {
	Rev string `json:"rev"`
}

// isDocument is false for the rows that a server adds about itself, and for a row that only has a sequence.
func (r *row) isDocument() bool {
	kind, _, special := strings.Cut(r.ID, "/")
	special = special && (kind == "_design" || kind == "_user" || kind == "_role" || kind == "_local")
	return r.ID != "" && len(r.Changes) > 0 && !special
}

// ending is what follows the rows of a reply.
type ending struct {
	LastSeq sequence `json:"last_seq"`
	// Pending counts the rows that are left, where the server says.
	Pending *uint64 `json:"pending"`
	Error   string  `json:"error"`
	Reason  string  `json:"reason"`
}

func (e ending) failure() error {
	if e.Error == "" {
		return nil
	}
	return fmt.Errorf("the server ended the feed: %.200s: %.200s", e.Error, e.Reason)
}

// rowLimit bounds a row or a document. Couchbase stores 20 MiB at most, and CouchDB 8 MB by default.
const rowLimit = 64 << 20

var errRowTooLarge = fmt.Errorf("is larger than the limit of %d MiB", rowLimit>>20)

// scanner reads a reply as it arrives, and holds one row of it at a time.
// Version 2 of the JSON package passes over a document once, at several times the speed of version 1.
type scanner struct {
	*jsontext.Decoder
	source io.Reader
	// read counts the bytes so far, and began is where the value that is being read starts.
	read, began int64
}

func newScanner(source io.Reader) *scanner {
	s := &scanner{source: source}
	// What the server has accepted in a document is passed on as it is.
	s.Decoder = jsontext.NewDecoder(s, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return s
}

// Read is for the decoder, which would buffer a value of any size.
func (s *scanner) Read(p []byte) (int, error) {
	if s.read-s.began > rowLimit {
		return 0, errRowTooLarge
	}
	n, err := s.source.Read(p)
	s.read += int64(n)
	return n, err
}

func (s *scanner) decode(value any) error {
	err := json.UnmarshalDecode(s.Decoder, value)
	s.began = s.InputOffset()
	if errors.Is(err, errRowTooLarge) {
		id := gjson.GetBytes(bytes.TrimLeft(s.UnreadBuffer(), ": "), "_id").Str
		return fmt.Errorf("document %.200q %w: make it smaller, or delete it", id, errRowTooLarge)
	}
	return err
}

func (s *scanner) expect(want jsontext.Kind) error {
	token, err := s.ReadToken()
	s.began = s.InputOffset()
	if err == nil && token.Kind() != want {
		err = fmt.Errorf("the reply is not a _changes feed: it has %.40q in place of %q", token, want)
	}
	return err
}

// each decodes the elements of an array whose start has been read.
func each[T any](s *scanner, visit func(*T) error) error {
	for s.PeekKind() != ']' {
		var element T
		if err := s.decode(&element); err != nil {
			return err
		}
		if err := visit(&element); err != nil {
			return err
		}
	}
	return s.expect(']')
}

// readResults reads an object that has a long array under "results".
func readResults[T any](source io.Reader, visit func(*T) error) (end ending, err error) {
	defer func() { err = incomplete(err) }()
	s := newScanner(source)
	if err := s.expect('{'); err != nil {
		return end, err
	}
	for s.PeekKind() != '}' {
		key, err := s.ReadToken()
		if err != nil {
			return end, err
		}
		switch key.String() {
		case "results":
			err = s.expect('[')
			if err == nil {
				err = each(s, visit)
			}
		case "last_seq":
			err = s.decode(&end.LastSeq)
		case "pending":
			err = s.decode(&end.Pending)
		case "error":
			err = s.decode(&end.Error)
		case "reason":
			err = s.decode(&end.Reason)
		default:
			err = s.decode(new(jsontext.Value))
		}
		if err != nil {
			return end, err
		}
	}
	if err := s.expect('}'); err != nil {
		return end, err
	}
	return end, end.failure()
}

// readLines reads a continuous feed, until the server ends it in good order.
func readLines(source io.Reader, visit func(*row) error) (ending, error) {
	for s := newScanner(source); ; {
		var line struct {
			row
			ending
		}
		err := s.decode(&line)
		switch {
		case errors.Is(err, io.EOF):
			return ending{}, nil
		case err != nil:
			return ending{}, incomplete(err)
		case line.LastSeq != "" || line.Error != "":
			return line.ending, line.failure()
		}
		if err := visit(&line.row); err != nil {
			return ending{}, err
		}
	}
}

// readArrays reads the messages of a websocket feed, until the server ends it in good order.
func readArrays(source io.Reader, visit func(*row) error) error {
	for s := newScanner(source); ; {
		err := s.expect('[')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = each(s, visit)
		}
		if err != nil {
			return incomplete(err)
		}
	}
}

// incomplete reports a reply that stops short as a lost connection.
func incomplete(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the server is %w: its reply stops short", connector.ErrUnreachable)
	}
	return err
}
