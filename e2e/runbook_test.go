//go:build integration

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// runbook runs a page's commands in one shell, with the page's configurations
// as the files that their first lines name. It does what before has for a heading on reaching that.
func runbook(t *testing.T, page string, env []string, before map[string]func()) *srtest.Process {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "docs", page))
	natstest.Must(t, err)
	cli := os.Getenv("NATS_CLI")
	if cli == "" {
		t.Fatal("NATS_CLI must be the path of the nats program; make integration sets it")
	}

	folder := t.TempDir()
	script := fmt.Sprintf("set -euo pipefail\ntrap 'kill $(jobs -p) 2>/dev/null || true' EXIT\ncd %q\n", folder)
	var stops []string
	for _, part := range regexp.MustCompile("(?ms)^## ([^\n]+)|^```(sh|yaml)\n(.*?)^```").FindAllStringSubmatch(string(text), -1) {
		switch heading, kind, block := part[1], part[2], part[3]; {
		case before[heading] != nil:
			script += fmt.Sprintf("echo reached %d; until [ -e go%[1]d ]; do sleep 0.05; done\n", len(stops))
			stops = append(stops, heading)
		case kind == "yaml":
			natstest.Must(t, os.WriteFile(filepath.Join(folder, strings.Fields(block)[1]), []byte(block), 0o600))
		case kind == "sh":
			script += block
		}
	}
	if len(stops) != len(before) {
		t.Fatalf("%s has only the headings %q of those expected", page, stops)
	}

	path := strings.Join([]string{filepath.Dir(programs.SR(t)), filepath.Dir(cli), os.Getenv("PATH")}, string(os.PathListSeparator))
	shell := srtest.Start(t, append(env, "PATH="+path, "HOME="+folder, "XDG_CONFIG_HOME="+folder), "bash", "-c", script)
	for i, heading := range stops {
		shell.WaitOutput(fmt.Sprintf("^reached %d$", i))
		before[heading]()
		natstest.Must(t, os.WriteFile(filepath.Join(folder, fmt.Sprint("go", i)), nil, 0o600))
	}
	if status := shell.Wait(); status != 0 {
		t.Fatalf("%s ended with exit status %d", page, status)
	}
	return shell
}

// handled requires that the application got exactly so many orders of each kind, in turn.
func handled(t *testing.T, shell *srtest.Process, kinds []string, counts ...int) {
	t.Helper()
	var want []string
	for i, kind := range kinds {
		for n := 1; n <= counts[i]; n++ {
			want = append(want, fmt.Sprintf("%s order %d", kind, n))
		}
	}
	if got := regexp.MustCompile(`(?m)^\w+ order \d+$`).FindAllString(shell.Stdout(), -1); strings.Join(got, ",") != strings.Join(want, ",") {
		t.Errorf("the application handled %q, want %q", got, want)
	}
}

func TestIntegrationMigrationRunbook(t *testing.T) {
	p := newPair(t)
	shell := runbook(t, "migration.md", []string{"OLD=" + p.sourceURL, "NEW=" + p.targetURL}, nil)
	handled(t, shell, []string{"early", "new"}, 10, 2)
	if jobs := regexp.MustCompile(`(?m)^job \d$`).FindAllString(shell.Stdout(), -1); strings.Join(jobs, ",") != "job 1,job 2,job 3" {
		t.Errorf("the workers handled %q", jobs)
	}
}

func TestIntegrationFailoverRunbook(t *testing.T) {
	p := newPair(t)
	shell := runbook(t, "failover.md", []string{"PRIMARY=" + p.sourceURL, "STANDBY=" + p.targetURL}, map[string]func(){
		"2. Fail over": p.source.Stop,
		"3. Make the old primary the standby": func() {
			p.source.Start()
			p.source.Publish("$KV.SETTINGS.currency", nil, []byte("stray"))
			p.source.Publish("$KV.SETTINGS.language", nil, []byte("stranded"))
			p.target.Publish("$KV.SETTINGS.currency", nil, []byte("CHF")) // which is newer than the stray value
		},
	})
	handled(t, shell, []string{"early", "standby", "late"}, 6, 3, 2)
	if strings.Count(shell.Stdout(), "CHF") != 2 { // once as it is put, and once as it is read
		t.Error("the primary did not give the value that was put at the standby")
	}
	if p.source.Messages("KV_SETTINGS", "$KV.SETTINGS.language") == nil {
		t.Error("the stranded key was not replayed")
	}
}

func TestIntegrationRunbookOfMovingToACopy(t *testing.T) {
	p := newPair(t)
	shell := runbook(t, "copy-migration.md", []string{"OLD=" + p.sourceURL, "NEW=" + p.targetURL}, nil)
	handled(t, shell, []string{"early", "live", "new"}, 10, 5, 2)
	if strings.Count(shell.Stdout(), "CHF") != 2 { // once as it is put, and once as it is read
		t.Error("the new cluster did not give the key's last value")
	}
}

func TestIntegrationRunbookOfFailoverWithCopies(t *testing.T) {
	p := newPair(t)
	shell := runbook(t, "copy-failover.md", []string{"PRIMARY=" + p.sourceURL, "STANDBY=" + p.targetURL}, map[string]func(){
		"2. Fail over": p.source.Stop,
		"3. Fail back": p.source.Start,
	})
	handled(t, shell, []string{"early", "standby", "late"}, 6, 3, 2)
	if strings.Count(shell.Stdout(), "CHF") != 2 {
		t.Error("the primary did not give the value that was put at the standby")
	}
}
