package servertest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// Postgres is a server that is set up for logical replication. It trusts every local user.
type Postgres struct {
	// Address is its host and port.
	Address string
	// Bin is the folder of its programs, such as psql and pg_recvlogical.
	Bin string

	data    string
	program Program
	process *Process
}

// StartPostgres starts a server with further settings, such as "wal_sender_timeout=2s".
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	return startPrimary(t, postgresPrograms(t), settings)
}

// StartPostgresRelease is StartPostgres with conda-forge's build of that major version.
func StartPostgresRelease(t testing.TB, major int, settings ...string) *Postgres {
	t.Helper()
	return startPrimary(t, filepath.Join(Conda(t, fmt.Sprint("postgresql=", major)), "bin"), settings)
}

func startPrimary(t testing.TB, bin string, settings []string) *Postgres {
	t.Helper()
	initdb := []string{"initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync"}
	return startPostgres(t, bin, initdb, settings)
}

// StartStandby starts a physical standby that can keep copies of p's slots.
func (p *Postgres) StartStandby(t testing.TB) *Postgres {
	t.Helper()
	backup := []string{"pg_basebackup", "--dbname", p.URL("postgres"), "--write-recovery-conf", "--create-slot", "--slot=standby", "--checkpoint=fast", "--no-sync"}
	return startPostgres(t, p.Bin, backup, []string{"hot_standby_feedback=on"})
}

// AwaitReplay waits until the standby p has all that primary has written.
func (p *Postgres) AwaitReplay(t testing.TB, primary *Postgres) {
	t.Helper()
	end := primary.SQL(t, "postgres", "select pg_current_wal_flush_lsn()")
	natstest.Eventually(t, natstest.Patience, "the standby to catch up", func() bool {
		return p.SQL(t, "postgres", "select pg_last_wal_replay_lsn() >= '%s'", end) == "t"
	})
}

// startPostgres starts a server on the data that the command fill makes.
func startPostgres(t testing.TB, bin string, fill, settings []string) *Postgres {
	t.Helper()
	dir, port := Folder(t), strconv.Itoa(natstest.FreePort(t))
	p := &Postgres{Address: "127.0.0.1:" + port, Bin: bin, data: filepath.Join(dir, "data")}
	finish(t, Program{Path: filepath.Join(bin, fill[0]), Dir: dir, Unprivileged: true, Args: append([]string{"-D", p.data}, fill[1:]...)}.command(t))

	p.program = Program{
		Path: filepath.Join(bin, "postgres"), Dir: dir, Unprivileged: true, Stop: syscall.SIGQUIT,
		Args: []string{"-D", p.data, "-p", port},
		Ready: func() bool {
			return exec.Command(filepath.Join(bin, "pg_isready"), "-h", "127.0.0.1", "-p", port, "-U", "postgres").Run() == nil
		},
	}
	for _, setting := range append([]string{
		"listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off",
		"wal_level=logical", "max_replication_slots=64", "max_wal_senders=64", "max_connections=200",
	}, settings...) {
		p.program.Args = append(p.program.Args, "-c", setting)
	}
	p.process = Start(t, p.program)
	return p
}

// Restart stops the server without a checkpoint, as a crash would, and starts it on the same port and data.
func (p *Postgres) Restart(t testing.TB) {
	t.Helper()
	p.process.Stop()
	p.process = Start(t, p.program)
}

// ShutDown stops the server in good order, as an operator would, and fails the test if it does not stop.
func (p *Postgres) ShutDown(t testing.TB) {
	t.Helper()
	finish(t, Program{
		Path: filepath.Join(p.Bin, "pg_ctl"), Dir: p.program.Dir, Unprivileged: true,
		Args: []string{"stop", "-D", p.data, "--mode=fast", "--timeout=30"},
	}.command(t))
}

// WriteFile puts a file in the data folder that only the server can read.
func (p *Postgres) WriteFile(t testing.TB, name string, text []byte) {
	t.Helper()
	natstest.Must(t, os.WriteFile(filepath.Join(p.data, name), text, 0o600))
	p.program.handOver(t)
}

// URL is that of a database, for the superuser.
func (p *Postgres) URL(database string) string {
	return fmt.Sprintf("postgres://postgres@%s/%s?sslmode=disable", p.Address, database)
}

// SQL runs statements in one transaction, and returns their rows with "|" between the columns.
func (p *Postgres) SQL(t testing.TB, database, format string, args ...any) string {
	t.Helper()
	cmd := exec.Command(filepath.Join(p.Bin, "psql"), "-XqAt", "-d", p.URL(database), "-c", fmt.Sprintf(format, args...))
	cmd.Env = append(os.Environ(), "PGCLIENTENCODING=UTF8", "PGOPTIONS=-c client_min_messages=error")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

// postgresPrograms prefers SR_TEST_POSTGRES, then Debian's newest server, then conda-forge's.
func postgresPrograms(t testing.TB) string {
	t.Helper()
	if bin := os.Getenv("SR_TEST_POSTGRES"); bin != "" {
		return bin
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		t.Fatal("this test needs PostgreSQL: install Debian's postgresql, or put micromamba on the PATH, or name its bin folder in SR_TEST_POSTGRES")
	}
	return filepath.Join(Conda(t, "postgresql"), "bin")
}
