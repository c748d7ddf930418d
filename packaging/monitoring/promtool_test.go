//go:build integration

// Package monitoring checks the alert rules and the dashboard's queries with Prometheus's own tool.
package monitoring

import (
	"cmp"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func promtool(t *testing.T, args ...string) {
	t.Helper()
	if out, err := natstest.Command(cmp.Or(os.Getenv("PROMTOOL"), "promtool"), args...).CombinedOutput(); err != nil {
		t.Fatalf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func TestIntegrationAlertRules(t *testing.T) {
	promtool(t, "check", "rules", "alerts.yml")
	promtool(t, "test", "rules", "alerts_test.yml")
}

func TestIntegrationDashboardQueriesParse(t *testing.T) {
	text, err := os.ReadFile("dashboard.json")
	natstest.Must(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	natstest.Must(t, json.Unmarshal(text, &dashboard))

	rules := ""
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules += "  - record: panel\n    expr: |\n      " + strings.ReplaceAll(target.Expr, "$__rate_interval", "1m") + "\n"
		}
	}
	if rules == "" {
		t.Fatal("the dashboard has no queries")
	}
	promtool(t, "check", "rules", "--lint=none", srtest.File(t, "panels.yml", "groups:\n- name: panels\n  rules:\n"+rules))
}
