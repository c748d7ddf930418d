package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2/maybe"
	"github.com/jackc/pgx/v5"
)

// recordHome is where a flow keeps its record.
type recordHome uint8

const (
	// nowhere is for a flow that needs no record, or cannot write one.
	nowhere recordHome = iota
	// onPublication is the comment of the flow's own publication.
	onPublication
	// inFile is a file in state_store.
	inFile
	// onLargeObject is the comment of an empty large object: the one thing that any role may make and every node can read.
	onLargeObject
)

const recordIntro = " The slot has been created, and reads "

// recordsInFile reports whether a file can serve. A node that takes over would not have it.
func (s *source) recordsInFile() bool {
	return s.env.StateStore != "" && s.env.Flow.LeaderElectionName == ""
}

func (s *source) needsRecord() bool { return s.settings.snapshots() || keepsDocuments(s.env) }

func (s *source) recordHome(v survey) recordHome {
	switch {
	case !v.publication.foreign():
		return onPublication
	case s.recordsInFile():
		return inFile
	case s.needsRecord() && !v.server.standby:
		return onLargeObject
	}
	return nowhere
}

func (s *source) recordFile() string {
	return filepath.Join(s.env.StateStore, "postgres-"+digest(s.env.Site, s.env.Flow.Name, s.env.Flow.Stream, s.slot)+".slot")
}

// Only an object of the role's own counts, since anybody can make one with such a comment.
const largeObjectQuery = `
select m.oid, description from pg_description join pg_largeobject_metadata m on m.oid = objoid
where classoid = 'pg_largeobject'::regclass and starts_with(description, $1) and lomowner = (select oid from pg_roles where rolname = current_user)
order by 1 limit 1`

// findLargeObject gives the oid 0 if the flow has none.
func (s *source) findLargeObject(ctx context.Context, db catalog) (oid uint32, comment string, err error) {
	err = db.QueryRow(ctx, largeObjectQuery, s.publicationComment()).Scan(&oid, &comment)
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, "", nil
	}
	return oid, comment, classify(err)
}

func (s *source) loadRecord(ctx context.Context, db catalog, v survey) (r record, err error) {
	var text string
	switch s.recordHome(v) {
	case nowhere:
	case onPublication:
		text = v.publication.record
	case inFile:
		var content []byte
		if content, err = os.ReadFile(s.recordFile()); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		_, text, _ = strings.Cut(string(content), "\n")
	case onLargeObject:
		_, text, err = s.findLargeObject(ctx, db)
		_, text, _ = strings.Cut(text, recordIntro)
	}
	if err == nil {
		r, err = parseRecord(text)
	}
	if err != nil {
		return r, fmt.Errorf("read the record of slot %s: %w", s.slot, err)
	}
	return r, nil
}

func (s *source) saveRecord(ctx context.Context, db catalog, home recordHome, r record) (err error) {
	comment := quoteText(s.publicationComment() + recordIntro + r.String())
	switch home {
	case nowhere:
	case onPublication:
		_, err = db.Exec(ctx, "COMMENT ON PUBLICATION "+quoteName(s.publication)+" IS "+comment)
		err = classify(err)
	case inFile:
		if err = os.MkdirAll(s.env.StateStore, 0o700); err == nil {
			err = maybe.WriteFile(s.recordFile(), []byte(s.slot+"\n"+r.String()), 0o600)
		}
	case onLargeObject:
		err = s.commentOnLargeObject(ctx, db, comment)
	}
	if err != nil {
		return fmt.Errorf("record what slot %s reads: %w", s.slot, err)
	}
	return nil
}

func (s *source) commentOnLargeObject(ctx context.Context, db catalog, comment string) error {
	oid, _, err := s.findLargeObject(ctx, db)
	if err != nil {
		return err
	}
	// The role's transactions may be read-only by default.
	return classify(pgx.BeginTxFunc(ctx, db, pgx.TxOptions{AccessMode: pgx.ReadWrite}, func(tx pgx.Tx) error {
		if oid == 0 {
			if err := tx.QueryRow(ctx, "select lo_create(0)").Scan(&oid); err != nil {
				return err
			}
		}
		_, err := tx.Exec(ctx, fmt.Sprintf("COMMENT ON LARGE OBJECT %d IS %s", oid, comment))
		return err
	}))
}

func (s *source) removeRecordFile() error {
	if s.env.StateStore == "" {
		return nil
	}
	if err := os.Remove(s.recordFile()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
