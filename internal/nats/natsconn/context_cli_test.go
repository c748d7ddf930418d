//go:build integration

package natsconn

import (
	"crypto/tls"
	"os"
	"os/exec"
	"strings"
	"testing"

	natsjwt "github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// savedByCLI has the real nats program write a context.
func savedByCLI(t *testing.T, url string, flags ...string) config.Endpoint {
	t.Helper()
	cli := os.Getenv("NATS_CLI")
	if cli == "" {
		t.Fatal("NATS_CLI must be the path of the nats program; make integration sets it")
	}
	contextFolder(t)
	if output, err := exec.Command(cli, append([]string{"context", "add", "East_1", "--server", url}, flags...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return at("context://East_1")
}

func TestIntegrationContextsWithPasswords(t *testing.T) {
	users := startServer(t, func(o *server.Options) { o.Username, o.Password = "u", "hunter/2,$x" }).ClientURL()
	accepted(t, savedByCLI(t, "nats://"+natstest.FreeAddr(t)+","+users, "--user", "u", "--password", "hunter/2,$x"))
	accepted(t, savedByCLI(t, users, "--user", "u", "--password", "file://"+write(t, []byte("hunter/2,$x\n"))))
	refused(t, savedByCLI(t, users, "--user", "u", "--password", "hunter3"), connector.ErrLogin, "Authorization")

	tokens := startServer(t, func(o *server.Options) { o.Authorization = "hunter2" })
	accepted(t, savedByCLI(t, tokens.ClientURL(), "--user", "hunter2"))
	accepted(t, savedByCLI(t, "nats://hunter2@"+tokens.Addr().String()))
}

func TestIntegrationContextsWithKeys(t *testing.T) {
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	accounts := &server.MemAccResolver{}
	natstest.Must(t, accounts.Store(must(account.PublicKey()), must(natsjwt.NewAccountClaims(must(account.PublicKey())).Encode(operator))))
	url := startServer(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver = []string{must(operator.PublicKey())}, accounts
	}).ClientURL()
	claims := natsjwt.NewUserClaims(must(user.PublicKey()))
	token, seed := must(claims.Encode(account)), must(user.Seed())
	claims.BearerToken = true
	creds := must(natsjwt.FormatUserConfig(token, seed))
	t.Setenv("SR_TEST_CREDS", string(creds))

	for _, flags := range [][]string{
		{"--creds", write(t, creds)},
		{"--creds", "file://" + write(t, creds)},
		{"--creds", "env://SR_TEST_CREDS"},
		{"--creds", write(t, creds), "--embed"},
		{"--jwt", token, "--seed", string(seed)},
		{"--jwt", write(t, []byte(token)), "--seed", write(t, seed)},
		{"--jwt", write(t, []byte(token)), "--seed", write(t, seed), "--embed"},
		{"--jwt", must(claims.Encode(account))},
	} {
		accepted(t, savedByCLI(t, url, flags...))
	}
	refused(t, savedByCLI(t, url, "--creds", write(t, seed)), connector.ErrLogin, "creds of context East_1 holds no user JWT")

	lone := startServer(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: must(user.PublicKey())}} })
	accepted(t, savedByCLI(t, lone.ClientURL(), "--nkey", write(t, seed)))
	accepted(t, savedByCLI(t, lone.ClientURL(), "--nkey", write(t, seed), "--embed"))
}

func TestIntegrationContextsWithTLS(t *testing.T) {
	theirs := newAuthority(t)
	url := startServer(t, func(o *server.Options) {
		o.TLSConfig, o.TLSHandshakeFirst = must(TLSConfig(theirs.files(), false)), true
		o.TLSConfig.ClientCAs, o.TLSConfig.ClientAuth = o.TLSConfig.RootCAs, tls.RequireAndVerifyClientCert
	}).ClientURL()
	e := savedByCLI(t, url, "--tlsca", theirs.file, "--tlscert", theirs.file, "--tlskey", theirs.keyFile, "--tlsfirst")
	accepted(t, e)
	e.TLS = newAuthority(t).files() // the site's, for other servers
	accepted(t, e)
}

func TestIntegrationContextsWithPrefixes(t *testing.T) {
	url := startServer(t, func(*server.Options) {}).ClientURL()
	conn := accepted(t, savedByCLI(t, url, "--js-domain", "leaf", "--inbox-prefix", "_INBOX_sr"))
	if sent := conn.Sent("$JS.API.INFO"); sent != "$JS.leaf.API.INFO" || !strings.HasPrefix(conn.NewRespInbox(), "_INBOX_sr.") {
		t.Errorf("it asks on %s, and listens on %s", sent, conn.NewRespInbox())
	}
	if sent := accepted(t, savedByCLI(t, url, "--js-api-prefix", "JS.orders.API")).Sent("$JS.API.INFO"); sent != "JS.orders.API.INFO" {
		t.Errorf("it asks on %s", sent)
	}
}
