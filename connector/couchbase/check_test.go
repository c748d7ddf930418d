package couchbase

import (
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/couchbasetest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func TestMistakesAreNamed(t *testing.T) {
	inURL := func(right, wrong string) func(*scene) {
		return func(s *scene) { s.url = strings.Replace(s.url, right, wrong, 1) }
	}
	for name, c := range map[string]struct {
		mistake func(*scene)
		want    string
		kind    error
	}{
		"password":              {inURL(couchbasetest.Password, "wrong-secret"), "wrong user name or password", connector.ErrLogin},
		"user":                  {inURL("//shop", "//shoq"), "wrong user name or password", connector.ErrLogin},
		"bucket":                {func(s *scene) { s.url += "s" }, "bucket shops does not exist", nil},
		"scope":                 {func(s *scene) { s.settings.Scope, s.settings.Collections = "sale", []string{"a"} }, "no scope sale", nil},
		"collection":            {func(s *scene) { s.settings.Collections = []string{"order"} }, "no collection order", nil},
		"read only":             {inURL("//shop", "//reader"), "Data Writer", nil},
		"checkpoint bucket":     {func(s *scene) { s.settings.Checkpoint.Bucket = "mesa" }, "checkpoint: bucket mesa does not exist", nil},
		"checkpoint collection": {func(s *scene) { s.settings.Checkpoint.Collection = "meta" }, "checkpoint: scope _default of bucket meta has no collection meta", nil},
		"unknown authority":     {func(s *scene) { s.url = s.bucket.SecureURL() }, "certificate", connector.ErrUnreachable},
		"a server that hangs up": {func(s *scene) {
			link := natstest.NewLink(s, 0, s.cluster.Address())
			link.Refuse()
			inURL(s.cluster.Address(), link.Addrs[0])(s)
		}, "unreachable", connector.ErrUnreachable},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			c.mistake(s)
			_, err := s.source().Open(t.Context())
			if err == nil || !strings.Contains(err.Error(), c.want) || c.kind != nil && !errors.Is(err, c.kind) {
				t.Errorf("opening gave %v", err)
			}
			findings := s.source().Check(t.Context())
			if last := findings[len(findings)-1]; last.Severity != connector.Failure || !strings.Contains(last.Detail, c.want) {
				t.Errorf("the check found %+v", findings)
			}
			if all := fmt.Sprint(err, findings); strings.Contains(all, "wrong-secret") || strings.Contains(all, couchbasetest.Password) {
				t.Errorf("the password is in %s", all)
			}
			t.Log(err)
		})
	}
}

func TestACheckWritesNothing(t *testing.T) {
	s := newScene(t)
	s.bucket.Set("k", "1")
	findings := s.source().Check(t.Context())
	if !strings.Contains(fmt.Sprint(findings), "at most 1 changes") || s.meta.Writes() > 0 {
		t.Errorf("the check wrote %d documents, and found %+v", s.meta.Writes(), findings)
	}
}

func TestACheckFindsThatABucketPersistsNothing(t *testing.T) {
	s := newScene(t)
	s.bucket.MakeEphemeral()
	s.bucket.Set("k", "1")
	for hold, want := range map[string]connector.Severity{persisted: connector.Failure, replicated: connector.OK} {
		s.settings.HoldUntil = hold
		findings := s.source().Check(t.Context())
		if last := findings[len(findings)-1]; last.Severity != want || !strings.Contains(last.Detail, replicated) {
			t.Errorf("with %s the check found %+v", hold, last)
		}
	}
}

func TestTLS(t *testing.T) {
	s := newScene(t)
	s.url = strings.Replace(s.bucket.SecureURL(), couchbasetest.User+":"+couchbasetest.Password+"@", "", 1)
	s.settings.Auth = Auth{Username: couchbasetest.User, Password: couchbasetest.Password}
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.cluster.Certificate()})
	s.env.Flow.SourceTLS = &config.TLS{CA: srtest.File(t, "ca.pem", string(authority))}
	s.bucket.Set("k", "1")
	s.expect(s.drain(), "k=1")
}
