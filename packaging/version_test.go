// Package packaging_test checks the packages. Most of it needs the tag integration, and root.
package packaging_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestVersionFollowsTheTags(t *testing.T) {
	dir := t.TempDir()
	script, err := os.ReadFile("version.sh")
	natstest.Must(t, err)
	natstest.Must(t, os.WriteFile(filepath.Join(dir, "version.sh"), script, 0o600))

	const commit = "git -c user.name=test -c user.email=test@example.net commit -q --allow-empty -m change"
	for _, step := range []struct{ do, want string }{
		{"true", `1\.0\.0-dev`},
		{"git init -q && " + commit, `1\.0\.0-dev\.\d{14}\.g\w+`},
		{"git tag v1.2.9", `1\.2\.9`},
		{commit, `1\.2\.10-dev\.\d{14}\.g\w+`},
		{"git tag v1.3.0-rc.1", `1\.3\.0-rc\.1`},
	} {
		cmd := exec.Command("sh", "-c", step.do+" && sh version.sh")
		cmd.Dir = dir
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
		output, err := cmd.Output()
		natstest.Must(t, err)
		if got := strings.TrimSpace(string(output)); !regexp.MustCompile("^" + step.want + "$").MatchString(got) {
			t.Errorf("after %q the version is %q, want %s", step.do, got, step.want)
		}
	}
}

func TestBuildRefusesAVersionThatWouldNotUpgrade(t *testing.T) {
	for _, version := range []string{"0.10.0", "1.2", "nightly"} {
		cmd := exec.Command("./build.sh")
		cmd.Env = append(os.Environ(), "VERSION="+version, "DIST="+t.TempDir())
		if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), "must look like") {
			t.Errorf("version %s: %v: %s", version, err, output)
		}
	}
}
