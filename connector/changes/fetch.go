package changes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/internal/flow/httpapi"
)

const (
	// parallelGets is how many documents are fetched at once without _bulk_get.
	parallelGets = 16
	// heldLimit is how much of a _bulk_get may wait behind a document that it failed to give.
	heldLimit = 4 << 20
	// longID is past what a URL is sure to carry, once escaped. CouchDB sets ids no limit, and request lines one.
	longID = 1 << 10
)

var errHeldUp = errors.New("too much waits behind a missing document")

// fetchAll fills in the documents of rows, and calls done for each in order.
// A row whose document no longer exists is left without.
func (s *source) fetchAll(ctx context.Context, rows []*row, done func(*row) error) error {
	if s.bulkGet != "" && (len(rows) > 1 || len(rows) == 1 && len(rows[0].ID) > longID) {
		var err error
		if rows, err = s.fetchBulk(ctx, rows, done); err != nil {
			return err
		}
	}
	for chunk := range slices.Chunk(rows, parallelGets) {
		group, ctx := errgroup.WithContext(ctx)
		for _, r := range chunk {
			if r.Doc == nil {
				group.Go(func() error { return s.fetchOne(ctx, r) })
			}
		}
		if err := group.Wait(); err != nil {
			return err
		}
		for _, r := range chunk {
			if err := done(r); err != nil {
				return err
			}
		}
	}
	return nil
}

// fetchOne falls back on the current revision, since a server soon forgets the body of a
// replaced one. It does not if that revision may be outside the flow's channels.
func (s *source) fetchOne(ctx context.Context, r *row) error {
	doc, err := s.fetchRevision(ctx, docRef{r.ID, r.Changes[0].Rev})
	if s.gone(err) && len(r.Removed) == 0 && !s.settings.narrows() {
		doc, err = s.fetchRevision(ctx, docRef{ID: r.ID})
	}
	switch {
	case s.gone(err):
		return nil
	case err != nil:
		return fmt.Errorf("document %.200q: %w", r.ID, err)
	case !json.Valid(doc):
		return fmt.Errorf("document %.200q: the reply is not JSON", r.ID)
	}
	r.Doc = bytes.TrimSpace(doc)
	return nil
}

// fetchRevision gives the current revision if ref names none.
func (s *server) fetchRevision(ctx context.Context, ref docRef) ([]byte, error) {
	// Sync Gateway unescapes a path twice, and would look for another document.
	if s.gateway && strings.Contains(ref.ID, "%") {
		return s.fetchByBody(ctx, ref)
	}
	address := s.url() + "/" + escape(ref.ID)
	if ref.Rev != "" {
		address += "?rev=" + url.QueryEscape(ref.Rev)
	}
	return s.fetch(ctx, request{url: address})
}

// fetchByBody asks Sync Gateway's _bulk_get for one document, and fails as a GET would.
func (s *server) fetchByBody(ctx context.Context, ref docRef) (doc []byte, err error) {
	err = s.bulk(ctx, []docRef{ref}, func(part []byte) error {
		doc = part
		return nil
	})
	switch status := gjson.GetBytes(doc, "status").Int(); {
	case err != nil:
		return nil, err
	case gjson.GetBytes(doc, "_id").Str == ref.ID:
		return doc, nil
	case status != 0:
		return nil, &httpapi.StatusError{Code: int(status), Excerpt: fmt.Sprintf("%.200s", doc)}
	}
	return nil, errors.New("_bulk_get gave neither the document nor an error")
}

// gone is true for the server's own word that a document is missing or, on
// Couchbase, out of the user's channels. A proxy's 404 page must not pass for that.
func (s *server) gone(err error) bool {
	refusal, refused := errors.AsType[*httpapi.StatusError](err)
	return refused && strings.HasPrefix(refusal.Excerpt, "{") &&
		(refusal.Code == http.StatusNotFound || refusal.Code == http.StatusForbidden && s.couchbase)
}

type docRef struct {
	ID  string `json:"id"`
	Rev string `json:"rev,omitempty"`
}

// fetchBulk returns the rows from the first that the reply did not fill in.
// The reply is a success even if some failed, and those are asked for singly.
func (s *server) fetchBulk(ctx context.Context, rows []*row, done func(*row) error) (rest []*row, err error) {
	refs := make([]docRef, len(rows))
	byRef := make(map[docRef]*row, len(rows))
	for i, r := range slices.Backward(rows) {
		refs[i] = docRef{r.ID, r.Changes[0].Rev}
		byRef[refs[i]] = r
	}
	held := 0
	err = s.bulk(ctx, refs, func(doc []byte) error {
		if r := byRef[docRef{gjson.GetBytes(doc, "_id").Str, gjson.GetBytes(doc, "_rev").Str}]; r != nil {
			r.Doc, held = doc, held+len(doc)
		}
		for ; len(rows) > 0 && rows[0].Doc != nil; rows = rows[1:] {
			held -= len(rows[0].Doc)
			if err := done(rows[0]); err != nil {
				return err
			}
		}
		if held > heldLimit {
			return errHeldUp
		}
		return nil
	})
	if err != nil && !errors.Is(err, errHeldUp) {
		return nil, err
	}
	return rows, nil
}

// bulk makes one _bulk_get, and visits what [readBulk] does.
func (s *server) bulk(ctx context.Context, refs []docRef, visit func(doc []byte) error) error {
	resp, err := s.do(ctx, request{method: http.MethodPost, url: s.url() + "/_bulk_get", accept: s.bulkGet, body: map[string][]docRef{"docs": refs}})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := readBulk(resp.Header.Get("Content-Type"), resp.Body, visit); err != nil {
		return err
	}
	httpapi.Discard(resp)
	return nil
}

// readBulk visits each body in a reply of _bulk_get: a document, or in the multipart form also an error.
func readBulk(contentType string, body io.Reader, visit func(doc []byte) error) error {
	kind, parameters, _ := mime.ParseMediaType(contentType)
	if strings.HasPrefix(kind, "multipart/") {
		return readParts(multipart.NewReader(body, parameters["boundary"]), visit)
	}
	type result struct {
		Docs []struct {
			OK jsontext.Value `json:"ok"`
		} `json:"docs"`
	}
	_, err := readResults(body, func(r *result) error {
		if len(r.Docs) == 0 || r.Docs[0].OK == nil {
			return nil
		}
		return visit(r.Docs[0].OK)
	})
	return err
}

func readParts(parts *multipart.Reader, visit func(doc []byte) error) error {
	for {
		part, err := parts.NextPart()
		if err == io.EOF { // not errors.Is: a reply that stops short wraps EOF
			return nil
		} else if err != nil {
			return incomplete(err)
		}
		// A document with attachments is a multipart of its own, with the JSON first.
		if kind, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Type")); strings.HasPrefix(kind, "multipart/") {
			if part, err = multipart.NewReader(part, parameters["boundary"]).NextPart(); err != nil {
				return incomplete(err)
			}
		}
		var doc jsontext.Value
		if err := newScanner(part).decode(&doc); err != nil {
			return incomplete(err)
		}
		if err := visit(doc); err != nil {
			return err
		}
	}
}
