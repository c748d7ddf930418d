package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
)

// Check implements [connector.Checker].
func (s *source) Check(ctx context.Context) []connector.Finding {
	db, err := s.connect(ctx)
	if err != nil {
		return []connector.Finding{finding.Failure("source login", err, "check the host, database, user, password and sslmode in source_url")}
	}
	defer db.close()
	findings := []connector.Finding{finding.OK("source login", "PostgreSQL %s", db.PgConn().ParameterStatus("server_version"))}

	if wal, err := s.connectForReplication(ctx); err != nil {
		findings = append(findings, finding.Failure("source replication", err,
			"run ALTER ROLE "+quoteName(db.Config().User)+" REPLICATION, and see that max_wal_senders has room"))
	} else {
		hangUp(wal.PgConn)
		findings = append(findings, finding.OK("source replication", "the role may replicate"))
	}

	v, err := s.survey(ctx, db)
	if v.server.keepsAllWAL {
		findings = append(findings, finding.Warning("source WAL retention", unlimitedRetention, retentionRemedy))
	}
	if v.server.outrunsStandbys {
		findings = append(findings, finding.Warning("source failover",
			"the server has standbys and does not wait for them, so the target may get changes that a failover undoes",
			"list their slots in synchronized_standby_slots"))
	}
	if err == nil && s.lacksRecord(v) {
		findings = append(findings, finding.Warning("source record", noRecord, recordRemedy))
	}
	if errors.Is(err, connector.ErrFatal) {
		return append(findings, finding.Failure("source slot", err, ""))
	} else if err != nil {
		return append(findings, finding.Failure("source database", err, ""))
	}
	findings = append(findings, s.checkTables(v), s.checkPublication(v), s.checkSlot(v))
	if router, chooses := s.env.Flow.TargetSettings.(connector.Router); chooses {
		findings = append(findings, s.checkDestinations(v, router))
	}
	return findings
}

func (s *source) checkDestinations(v survey, router connector.Router) connector.Finding {
	const what = "destinations"
	for _, t := range v.tables {
		if _, err := router.Destination(s.example(t)); err != nil {
			return finding.Failure(what, err, "")
		}
	}
	return finding.OK(what, "every table has one")
}

func (s *source) checkTables(v survey) connector.Finding {
	const what = "source tables"
	snapshot := s.wantsSnapshot(v)
	publishes := !v.publication.foreign() && s.publishStatements(v.publication, v.tables) != ""
	for _, t := range v.tables {
		reads := snapshot && t.wants.read
		if (reads || publishes) && !t.reachable {
			return finding.Failure(what, fmt.Errorf("the role may not use the schema of table %s", t), "grant it USAGE on schema "+quoteName(t.schema))
		}
		if reads && !t.readable {
			return finding.Failure(what, fmt.Errorf("the snapshot cannot read table %s", t), "grant the role SELECT on "+t.quoted())
		}
	}
	return finding.OK(what, "%v can be published", v.tables)
}

func (s *source) checkPublication(v survey) connector.Finding {
	const what = "source publication"
	statements := s.publishStatements(v.publication, v.tables)
	if v.publication.foreign() || statements == "" {
		return finding.OK(what, "%s has the tables", s.publication)
	}
	const remedy = "or have a publication made for the tables, and name it in publication"
	if v.publication.oid == 0 && !v.server.mayPublish {
		return finding.Failure(what, errors.New("the role may not create a publication"), "grant it CREATE on the database, "+remedy)
	}
	for _, t := range v.publication.lacks(v.tables) {
		if !t.owned {
			return finding.Failure(what, fmt.Errorf("only its owner may publish table %s", t), "make the role a member of the owner, "+remedy)
		}
	}
	return finding.OK(what, "%s will be set up for the tables", s.publication)
}

func (s *source) checkSlot(v survey) connector.Finding {
	const what = "source slot"
	needed := 0
	if !v.slot.exists || s.wantsSnapshot(v) && v.slot.reader == 0 {
		needed++
	}
	if s.wantsSnapshot(v) && !v.slot.snapshotDue {
		needed++
	}
	switch {
	case needed > v.server.freeSlots:
		return finding.Failure(what, fmt.Errorf("the flow needs %d more slots to start, and %d are free", needed, v.server.freeSlots),
			"raise max_replication_slots, or drop a retired flow's slot with sr admin drop-slot")
	case !v.slot.exists:
		return finding.OK(what, "%s will be created", s.slot)
	}
	return finding.OK(what, "%s is at %s and retains %s of WAL", s.slot, v.slot.confirmed, humanize.IBytes(v.slot.retained))
}
