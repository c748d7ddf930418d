//go:build integration

package packaging_test

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

const (
	configFile = "/etc/stream-replicator/sr.yaml"
	stateFile  = "/var/lib/stream-replicator/ORDERS_EAST.json"
	logFile    = "/var/log/stream-replicator.log"
	unitFile   = "/usr/lib/systemd/system/stream-replicator.service"
	oldProgram = "/usr/sbin/stream-replicator"

	goodConfig = "name: EAST\nlogfile: " + logFile + "\nstreams:\n  - {stream: ORDERS, source_url: 'nats://127.0.0.1:1', target_url: 'nats://127.0.0.1:2'}\n"
	// The old tool ignored unknown keys.
	badConfig = goodConfig + "monitor_prot: 8080\n"
)

// dist is a folder that `make packages` has filled.
type dist struct{ dir, version string }

// TestIntegrationPackages builds for this machine's processor, unless PACKAGES names a folder that is already built.
func TestIntegrationPackages(t *testing.T) {
	d := dist{dir: os.Getenv("PACKAGES")}
	if d.dir == "" {
		d.dir = t.TempDir()
		run(t, "make", "-C", "..", "packages", "ARCHES="+runtime.GOARCH, "DIST="+d.dir)
	}
	d.version = strings.TrimSuffix(strings.TrimPrefix(filepath.Base(d.archive(t)), "sr-"), "-linux-"+runtime.GOARCH+".tar.gz")
	old := buildOldPackage(t)

	for name, test := range map[string]func(*testing.T){
		"archive and checksums": d.testArchive,
		"el7 can read it":       d.testEL7,
		"units":                 d.testUnits,
		"install and remove":    d.testInstall,
		"log rotation":          d.testRotation,
		"deb":                   d.testDeb,
		"upgrade and roll back": func(t *testing.T) { d.testUpgrade(t, old) },
		"restart or not":        func(t *testing.T) { d.testRestart(t, old) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func only(t *testing.T, pattern ...string) string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(pattern...))
	if err != nil || len(found) != 1 {
		t.Fatalf("%q matches %q (%v), want one file", pattern, found, err)
	}
	return found[0]
}

func (d dist) archive(t *testing.T) string {
	return only(t, d.dir, "sr-*-linux-"+runtime.GOARCH+".tar.gz")
}

func (d dist) rpm(t *testing.T, release string) string {
	arch := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	return only(t, d.dir, "stream-replicator-*."+release+"."+arch+".rpm")
}

func buildOldPackage(t *testing.T) string {
	top := t.TempDir()
	run(t, "rpmbuild", "-bb", "--nodeps", "--define", "_topdir "+top, "--define", "_dbpath "+top+"/db", "testdata/old.spec")
	return only(t, top, "RPMS", "*", "*.rpm")
}

// oldSystem runs the old package, with a configuration, state and a log.
func oldSystem(t *testing.T, old, config string) root {
	r := newRoot(t)
	r.rpm("--install", old)
	r.write(configFile, config, 0o640)
	r.write(stateFile, "state", 0o600)
	r.write(logFile, "history", 0o640)
	r.serve(1, oldProgram+" (deleted)")
	return r
}

func (d dist) testArchive(t *testing.T) {
	sums := run(t, "env", "-C", d.dir, "sha256sum", "--check", "SHA256SUMS")
	files, err := os.ReadDir(d.dir)
	natstest.Must(t, err)
	if checked := strings.Count(sums, ": OK"); checked != len(files)-1 {
		t.Errorf("%d of %d files have a checksum", checked, len(files)-1)
	}

	dir := t.TempDir()
	run(t, "tar", "-C", dir, "--strip-components=1", "-xzf", d.archive(t))
	wantWithin(t, run(t, filepath.Join(dir, "sr"), "--version"), d.version)
	program, err := elf.Open(filepath.Join(dir, "sr"))
	natstest.Must(t, err)
	defer program.Close()
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
		t.Error("the program is not static")
	}
}

// testEL7 holds the package to what rpm 4.11 has.
func (d dist) testEL7(t *testing.T) {
	file := d.rpm(t, "el7")
	if got := run(t, "rpm", "-qp", "--queryformat", "%{PAYLOADFORMAT} %{PAYLOADCOMPRESSOR}", file); got != "cpio gzip" {
		t.Errorf("the payload is %q", got)
	}
	known := regexp.MustCompile(`^(/bin/sh|rpmlib\((CompressedFileNames|FileDigests|PayloadFilesHavePrefix|TildeInVersions)\).*)$`)
	for need := range strings.Lines(run(t, "rpm", "-qp", "--requires", file)) {
		if !known.MatchString(strings.TrimSpace(need)) {
			t.Errorf("it requires %s", need)
		}
	}
}

func (d dist) testUnits(t *testing.T) {
	// Add a setting here only if that release of systemd knows it.
	const in219 = "Description Documentation Wants After User EnvironmentFile ExecStart ExecReload Restart RestartSec " +
		"TimeoutStopSec LimitNOFILE CapabilityBoundingSet ProtectSystem WantedBy"
	const in239 = in219 + " LockPersonality MemoryDenyWriteExecute NoNewPrivileges PrivateDevices ProtectControlGroups " +
		"ProtectKernelModules ProtectKernelTunables RestrictAddressFamilies RestrictNamespaces RestrictRealtime SystemCallArchitectures"
	for release, known := range map[string]string{"el7": in219, "el8": in239, "el9": in239} {
		r := newRoot(t)
		r.rpm("--install", d.rpm(t, release))
		unit := r.read(unitFile)
		wantWithin(t, unit, "\nUser=nobody\n", "\nRestart=on-failure\n", "\nExecReload=")
		for _, setting := range regexp.MustCompile(`(?m)^(\w+)=`).FindAllStringSubmatch(unit, -1) {
			if !slices.Contains(strings.Fields(known), setting[1]) {
				t.Errorf("%s: check that its systemd knows %s", release, setting[1])
			}
		}
		r.write("/usr/lib/systemd/system/sysinit.target", "[Unit]\n", 0o644)
		for complaint := range strings.Lines(run(t, "systemd-analyze", "verify", "--man=no", "--root", r.dir, "stream-replicator.service")) {
			if !strings.Contains(complaint, "Special user nobody") {
				t.Errorf("%s: %s", release, complaint)
			}
		}
	}
}

func (d dist) testInstall(t *testing.T) {
	r := newRoot(t)
	if output := r.rpm("--install", d.rpm(t, "el9")); strings.Contains(output, "stream-replicator") {
		t.Errorf("a first install said: %s", output)
	}
	r.wantEvents("")
	r.wantAccess(configFile, 0o640, 0, nobody)
	r.wantAccess("/etc/stream-replicator/environment", 0o600, 0, 0)
	r.wantAccess(logFile, 0o640, nobody, nobody)
	r.wantAccess(filepath.Dir(stateFile), 0o700, nobody, nobody)
	r.rpm("--verify", "stream-replicator")

	for _, program := range []string{"/usr/bin/sr", oldProgram} {
		wantWithin(t, run(t, "chroot", r.asNobody(program, "--version")...), d.version)
	}
	run(t, "chroot", r.asNobody("/usr/bin/sr", "demo", "--for", "2s")...)
	wantWithin(t, run(t, "zcat", r.path("/usr/share/man/man1/stream-replicator.1.gz")), d.version, `sr \- replicate`, "--config", "FILES")
	complete := `PATH=$1/usr/bin:$PATH; . "$1/usr/share/bash-completion/completions/sr"; COMP_WORDS=(sr repl) COMP_CWORD=1; _sr_bash_autocomplete; echo "${COMPREPLY[@]}"`
	wantWithin(t, run(t, "bash", "-c", complete, "bash", r.dir), "replicate")

	r.write(configFile, goodConfig, 0o640)
	r.write(stateFile, "state", 0o600)
	r.serve(1, "/usr/bin/sr")
	r.rpm("--erase", "stream-replicator")
	r.wantEvents("disable stop")
	r.wantGone("/usr/bin/sr", oldProgram, unitFile, logFile, "/usr/libexec/stream-replicator", "/usr/share/doc/stream-replicator", "/usr/share/stream-replicator")
	r.wantText(configFile+".rpmsave", goodConfig)
	r.wantText(stateFile, "state")
}

func (d dist) testUpgrade(t *testing.T, old string) {
	r := oldSystem(t, old, goodConfig)
	natstest.Must(t, os.Chown(r.path(configFile), 0, 0))
	natstest.Must(t, os.Chmod(r.path(configFile), 0o644))
	kept := func() {
		t.Helper()
		r.wantEvents("try-restart")
		r.wantText(configFile, goodConfig)
		r.wantText(stateFile, "state")
		r.wantAccess(configFile, 0o640, 0, nobody)
	}

	r.rpm("--upgrade", d.rpm(t, "el7"))
	kept()
	r.wantText(logFile, "history")
	r.wantAccess(logFile, 0o640, nobody, nobody)
	wantWithin(t, run(t, "chroot", r.asNobody(oldProgram, "--version")...), d.version)
	wantWithin(t, r.read("/etc/logrotate.d/stream-replicator"), "delaycompress")
	wantWithin(t, r.read(unitFile), "/usr/bin/sr")

	r.rpm("--upgrade", d.rpm(t, "el8")) // to rpm, a later release of ours
	kept()

	r.rpm("--upgrade", "--oldpackage", old)
	kept()
	r.wantText(oldProgram, "the old program\n")
	r.wantText(logFile, "")
	r.wantGone("/usr/bin/sr")
}

func (d dist) testRestart(t *testing.T, old string) {
	withVariable := strings.Replace(goodConfig, "'nats://127.0.0.1:1'", `"${SOURCE}"`, 1)
	for name, c := range map[string]struct {
		config  string
		prepare func(root)
		events  string
		says    []string
	}{
		"a key is misspelt":   {config: badConfig, says: []string{"not restarted", "monitor_prot"}},
		"a variable is unset": {config: withVariable, says: []string{"not restarted", "SOURCE"}},
		"a variable is set": {config: withVariable, events: "try-restart", prepare: func(r root) {
			r.write("/etc/stream-replicator/environment", "# comment\n\nSOURCE='nats://u:$(reboot)@127.0.0.1:1'", 0o600)
		}},
		"only root can read the file": {config: goodConfig, says: []string{"not restarted", "permission denied"}, prepare: func(r root) {
			natstest.Must(r.t, os.Chmod(r.path(configFile), 0o600))
		}},
		"a flow will differ": {
			config: strings.Replace(goodConfig, "ORDERS,", "ORDERS, inspect_header: Sender, inspect_duration: 1h,", 1),
			events: "try-restart", says: []string{"ORDERS/EAST", "inspect_header"},
		},
		"the service is stopped": {config: goodConfig, prepare: func(r root) {
			natstest.Must(r.t, os.Remove(r.path("/run/service/pid")))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := oldSystem(t, old, c.config)
			if c.prepare != nil {
				c.prepare(r)
			}
			wantWithin(t, r.rpm("--upgrade", d.rpm(t, "el8")), c.says...)
			r.wantEvents(c.events)
			r.wantText(configFile, c.config)
			r.wantText("/run/service/loaded", "") // the operator may restart it again
		})
	}
}

func (d dist) testRotation(t *testing.T) {
	r := newRoot(t)
	r.rpm("--install", d.rpm(t, "el9"))
	site := natstest.Server(t)
	r.write(configFile, "name: EAST\nlogfile: "+logFile+"\nheartbeats: {url: '"+site.URL()+"', subjects: [{subject: beat}]}\n", 0o640)
	start := regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(r.read(unitFile))[1]
	service := srtest.Start(t, nil, "chroot", r.asNobody(strings.Fields(start)...)...)
	r.serve(service.PID(), "/usr/bin/sr")
	logs := func(text string) {
		t.Helper()
		natstest.Eventually(t, natstest.Patience, text+" in the log", func() bool { return strings.Contains(r.read(logFile), text) })
	}
	logs("started")

	rules := srtest.File(t, "logrotate", strings.ReplaceAll(r.read("/etc/logrotate.d/stream-replicator"), logFile, r.path(logFile)))
	run(t, "logrotate", "--force", "--state", r.path("/tmp/rotated"), rules)
	r.wantAccess(logFile, 0o640, nobody, nobody)
	run(t, "chroot", r.dir, "/usr/libexec/stream-replicator/hangup")
	logs("reloaded")
	service.Stop()

	// The old program is left running when the check fails, and SIGHUP would end it.
	old := srtest.Start(t, nil, "sleep", "600")
	r.serve(old.PID(), oldProgram+" (deleted)")
	hangup := srtest.Start(t, nil, "chroot", r.dir, "/usr/libexec/stream-replicator/hangup")
	if status := hangup.Wait(); status != 1 || !old.Running() {
		t.Errorf("with the old program running, hangup ended with status %d: %s", status, hangup.Output())
	}
}

func (d dist) testDeb(t *testing.T) {
	r, deb := newRoot(t), only(t, d.dir, "stream-replicator_*_"+runtime.GOARCH+".deb")
	r.dpkg("--install", deb)
	r.wantAccess(configFile, 0o640, 0, nobody)
	r.wantAccess(logFile, 0o640, nobody, nobody)
	r.wantAccess(filepath.Dir(stateFile), 0o700, nobody, nobody)
	wantWithin(t, run(t, "chroot", r.asNobody(oldProgram, "--version")...), d.version)
	r.write(stateFile, "state", 0o600)
	r.serve(1, "/usr/bin/sr")

	r.write(configFile, badConfig, 0o640)
	wantWithin(t, r.dpkg("--install", deb), "not restarted", "monitor_prot")
	r.wantEvents("")
	r.write(configFile, goodConfig, 0o640)
	r.dpkg("--install", deb)
	r.wantEvents("try-restart")

	r.dpkg("--remove", "stream-replicator")
	r.wantEvents("disable stop")
	r.wantText(configFile, goodConfig)
	r.dpkg("--purge", "stream-replicator")
	r.wantGone("/usr/bin/sr", configFile, logFile)
	r.wantText(stateFile, "state")
}
