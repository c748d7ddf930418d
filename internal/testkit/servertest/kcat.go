package servertest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Kcat runs kcat, a Kafka client that shares no code with ours, and returns what it prints.
func Kcat(t testing.TB, input string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := natstest.Command(kcatProgram(t), append([]string{"-q"}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &complaints)
	}
	return string(output)
}

func kcatProgram(t testing.TB) string {
	t.Helper()
	defer lock(t, filepath.Join(tools(t), "kcat"))()
	if _, err := exec.LookPath("kcat"); err != nil {
		if os.Geteuid() != 0 {
			t.Fatal("this test needs kcat on the PATH: install Debian's package kcat")
		}
		run(t, "apt-get", "update", "-qq")
		run(t, "apt-get", "install", "-y", "-qq", "--no-install-recommends", "kcat")
	}
	return "kcat"
}
