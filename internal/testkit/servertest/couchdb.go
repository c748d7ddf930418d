package servertest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// The administrator of every [CouchDB].
const (
	CouchUser     = "admin"
	CouchPassword = "couch-secret"
)

// CouchDB is a single node.
type CouchDB struct {
	// Address is its host and port.
	Address string

	program Program
	process *Process
}

// StartCouchDB starts a server with no databases.
func StartCouchDB(t testing.TB) *CouchDB {
	t.Helper()
	prefix, dir, port := Conda(t, "couchdb=3.3.1"), Folder(t), natstest.FreePort(t)

	// A node without a name opens no port for Erlang's distribution.
	args, ini := filepath.Join(dir, "vm.args"), filepath.Join(dir, "local.ini")
	natstest.Must(t, os.WriteFile(args, []byte("+Bd -noinput\n-start_epmd false\n+sbwt none\n+sbwtdcpu none\n+sbwtdio none\n"), 0o644))
	natstest.Must(t, os.WriteFile(ini, fmt.Appendf(nil, `[couchdb]
single_node = true
database_dir = %[1]s/data
view_index_dir = %[1]s/data
[smoosh]
state_dir = %[1]s/data
[chttpd]
bind_address = 127.0.0.1
port = %d
[log]
level = warning
[admins]
%s = %s
`, dir, port, CouchUser, CouchPassword), 0o644))

	c := &CouchDB{Address: fmt.Sprintf("127.0.0.1:%d", port)}
	c.program = Program{
		Path: filepath.Join(prefix, "bin", "couchdb"),
		Dir:  dir,
		Env: []string{
			"COUCHDB_ARGS_FILE=" + args,
			"COUCHDB_INI_FILES=" + filepath.Join(prefix, "lib/couchdb/etc/default.ini") + " " + ini,
		},
		Ready: Answers(c.URL("http", "_users")),
	}
	c.process = Start(t, c.program)
	return c
}

// Restart stops the server, and starts it on the same port and data.
func (c *CouchDB) Restart(t testing.TB) {
	t.Helper()
	c.process.Stop()
	c.process = Start(t, c.program)
}

// URL is that of a path, for the administrator.
func (c *CouchDB) URL(scheme, path string) string {
	return scheme + "://" + CouchUser + ":" + CouchPassword + "@" + c.Address + "/" + strings.TrimPrefix(path, "/")
}

// Do sends body as JSON, unless it is nil, and returns the reply. It fails the test unless that is a success.
func (c *CouchDB) Do(t testing.TB, method, path string, body any) []byte {
	t.Helper()
	var text []byte
	if body != nil {
		var err error
		text, err = json.Marshal(body)
		natstest.Must(t, err)
	}
	return exchange(t, method, c.URL("http", path), text)
}
