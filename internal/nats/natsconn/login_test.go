package natsconn

import (
	"crypto/ed25519"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	natsjwt "github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func serverOptions(tune func(*server.Options)) *server.Options {
	opts := &server.Options{Host: "127.0.0.1", Port: -1, NoLog: true, NoSigs: true, AuthTimeout: 60, TLSTimeout: 60}
	tune(opts)
	return opts
}

// startServer starts a server without JetStream, whose logins are the test's own affair.
func startServer(t *testing.T, tune func(*server.Options)) *server.Server {
	t.Helper()
	s, err := server.NewServer(serverOptions(tune))
	natstest.Must(t, err)
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(natstest.Patience) {
		t.Fatal("the server did not start")
	}
	return s
}

// must is for steps that only prepare a test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// replace swaps a file's content at once, as a tool that rotates it would.
func replace(t *testing.T, path string, content []byte) string {
	natstest.Must(t, os.WriteFile(path+".new", content, 0o600))
	natstest.Must(t, os.Rename(path+".new", path))
	return path
}

func write(t *testing.T, content []byte) string {
	return replace(t, filepath.Join(t.TempDir(), "file"), content)
}

func refused(t *testing.T, e config.Endpoint, kind error, words string) {
	t.Helper()
	_, err := newPool(t).Get(t.Context(), e)
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter") {
		t.Errorf("got %v, want %v with %q", err, kind, words)
	}
}

func accepted(t *testing.T, e config.Endpoint) *Conn {
	t.Helper()
	conn := get(t, newPool(t), e)
	natstest.Must(t, conn.Flush())
	natstest.Must(t, lasting(t, t.Context(), e, nil).Flush())
	return conn
}

func TestPasswordsAndTokens(t *testing.T) {
	t.Parallel()
	users := startServer(t, func(o *server.Options) { o.Username, o.Password = "u", "hunter/2" }).Addr().String()
	accepted(t, at("nats://u:hunter%2F2@"+users))
	// The refusal is worth more than the news that another server is down.
	refused(t, at("nats://u:hunter3@"+users+",nats://"+natstest.FreeAddr(t)), connector.ErrLogin, users)

	tokens := startServer(t, func(o *server.Options) { o.Authorization = "hunter2" }).Addr().String()
	accepted(t, at("nats://hunter2@"+tokens))
	refused(t, at("nats://hunter3@"+tokens), connector.ErrLogin, "Authorization")
}

func TestTheWrongKindOfPortIsNamed(t *testing.T) {
	t.Parallel()
	s := startServer(t, func(o *server.Options) { o.HTTPHost, o.HTTPPort = "127.0.0.1", -1 })
	refused(t, at(s.MonitorAddr().String()+"?connect_timeout=500ms"), connector.ErrUnreachable, "the one for NATS clients")
	refused(t, at("tls://"+s.Addr().String()), connector.ErrUnreachable, "target_tls: {}")
}

func TestARevokedLoginEndsTheConnectionAsOne(t *testing.T) {
	t.Parallel()
	s := startServer(t, func(o *server.Options) { o.Authorization = "old" })
	conn := get(t, newPool(t), at("old@"+s.Addr().String()))
	natstest.Must(t, s.ReloadOptions(serverOptions(func(o *server.Options) { o.Authorization = "new" })))
	await(t, "the loss", conn.Lost())
	if !errors.Is(conn.Err(), connector.ErrLogin) {
		t.Errorf("got %v", conn.Err())
	}
}

func TestCredentialFiles(t *testing.T) {
	t.Parallel()
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	accounts := &server.MemAccResolver{}
	natstest.Must(t, accounts.Store(must(account.PublicKey()), must(natsjwt.NewAccountClaims(must(account.PublicKey())).Encode(operator))))
	url := startServer(t, func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver = []string{must(operator.PublicKey())}, accounts
	}).ClientURL()
	token, seed := must(natsjwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed())

	accepted(t, at(url+"?jwt="+write(t, []byte(token))+"&nkey="+write(t, seed)))

	// The file may appear after the start.
	file := filepath.Join(t.TempDir(), "user.creds")
	e := at(url + "?credentials=" + file)
	refused(t, e, connector.ErrLogin, file)
	var log journal
	nc := lasting(t, t.Context(), e, log.logger())
	log.await(t, file)
	replace(t, file, must(natsjwt.FormatUserConfig(token, seed)))
	natstest.Eventually(t, natstest.Patience, "a connection", nc.IsConnected)
	accepted(t, e)

	for _, saved := range asPeopleSaveIt(must(natsjwt.FormatUserConfig(token, seed))) {
		accepted(t, at(url+"?credentials="+write(t, saved)))
	}
	for i, saved := range asPeopleSaveIt([]byte(token + "\n")) {
		accepted(t, at(url+"?jwt="+write(t, saved)+"&nkey="+write(t, asPeopleSaveIt(seed)[i])))
	}
	// The seed would go to the server in the JWT's place.
	refused(t, at(url+"?credentials="+write(t, seed)), connector.ErrLogin, "holds no user JWT")
	refused(t, at(url+"?credentials="+write(t, []byte(token))), connector.ErrLogin, "holds no user's seed")
	refused(t, at(url+"?credentials="+write(t, make([]byte, maxFileSize+1))), connector.ErrLogin, "larger than 4 MiB")

	lone := startServer(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: must(user.PublicKey())}} })
	accepted(t, at(lone.ClientURL()+"?nkey="+write(t, seed)))
}

// broker checks a login as a Choria broker does.
type broker struct {
	key    ed25519.PublicKey
	tokens chan string
}

func (b broker) Check(client server.ClientAuthentication) bool {
	login := client.GetOpts()
	b.tokens <- login.Token
	signature, err := jwt.NewParser().DecodeSegment(login.Sig)
	return err == nil && login.Token != "" && ed25519.Verify(b.key, client.GetNonce(), signature)
}

func TestChoria(t *testing.T) {
	t.Parallel()
	public, private, err := ed25519.GenerateKey(nil)
	natstest.Must(t, err)
	ca, check := newAuthority(t), broker{key: public, tokens: make(chan string, 100)}
	url := "nats://" + startServer(t, func(o *server.Options) {
		o.CustomClientAuthentication, o.AlwaysEnableNonce = check, true
		o.TLSConfig = &tls.Config{Certificates: []tls.Certificate{ca.pair(t)}}
	}).Addr().String()
	sign := func(claims jwt.MapClaims) []byte {
		return []byte(must(jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims).SignedString(private)) + "\n")
	}
	files := &config.Choria{SeedFile: write(t, []byte(hex.EncodeToString(private.Seed())+"\n")), Collective: "mc"}
	trusting := config.Endpoint{URL: url, Choria: files, TLS: &config.TLS{CA: ca.file}}

	files.JWTFile = write(t, sign(jwt.MapClaims{"purpose": "choria_server", "identity": "a", "exp": time.Now().Add(-time.Minute).Unix()}))
	refused(t, trusting, connector.ErrLogin, "expired")
	if len(check.tokens) > 0 {
		t.Error("an expired token was sent")
	}
	for _, claims := range []jwt.MapClaims{
		{"purpose": "choria_server", "identity": "a", "callerid": "b"},
		{"purpose": "choria_client_id", "callerid": "a", "identity": "b", "exp": time.Now().Add(time.Hour).Unix()},
	} {
		replace(t, files.JWTFile, sign(claims))
		const prefix = "mc.reply.0cc175b9c0f1b6a831c399e269772661." // the MD5 of "a"
		if conn := accepted(t, trusting); !strings.HasPrefix(conn.Inbox(), prefix) || !strings.HasPrefix(conn.NewRespInbox(), prefix) {
			t.Errorf("%v: answers arrive on %s", claims, conn.Inbox())
		}
	}
	refused(t, config.Endpoint{URL: url, Choria: files}, connector.ErrUnreachable, "insecure=true")
	accepted(t, config.Endpoint{URL: url + "?insecure=true", Choria: files})

	replace(t, files.SeedFile, []byte("hunter2"))
	refused(t, trusting, connector.ErrLogin, "seed_file")
	replace(t, files.JWTFile, []byte("hunter2"))
	refused(t, trusting, connector.ErrLogin, "jwt_file")
}

func TestWebSocketsCarryTheLargestMessage(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	for _, c := range []struct {
		scheme   string
		compress bool
		largest  int32
	}{{"ws", false, 1 << 20}, {"wss", false, 1 << 20}, {"ws", true, 1 << 20}, {"wss", true, 1 << 20}, {"ws", true, 2 << 10}} {
		port := natstest.FreePort(t)
		startServer(t, func(o *server.Options) {
			o.MaxPayload, o.Authorization = c.largest, "hunter2"
			o.Websocket = server.WebsocketOpts{Host: "127.0.0.1", Port: port, NoTLS: c.scheme == "ws", Compression: true}
			if c.scheme == "wss" {
				o.Websocket.TLSConfig = &tls.Config{Certificates: []tls.Certificate{ca.pair(t)}}
			}
		})
		link := natstest.NewLink(t, 0, fmt.Sprint("127.0.0.1:", port))
		e := at(fmt.Sprintf("%s://hunter2@%s?compress=%v", c.scheme, link.Addrs[0], c.compress))
		if c.scheme == "wss" {
			refused(t, e, connector.ErrUnreachable, "tls.ca")
			e.TLS = &config.TLS{CA: ca.file}
		}
		conn := accepted(t, e)
		echo := must(conn.SubscribeSync("x"))
		const count = 4
		for range count {
			natstest.Must(t, conn.Publish("x", make([]byte, c.largest)))
		}
		for range count {
			if m, err := echo.NextMsg(natstest.Patience); err != nil || len(m.Data) != int(c.largest) {
				t.Fatalf("%+v: %v", c, err)
			}
		}
		if small := link.Sent()+link.Received() < count*int(c.largest); small != c.compress {
			t.Errorf("%+v: %d bytes went out and %d came back", c, link.Sent(), link.Received())
		}
		link.Hold()
		conn.Abort(nil)
	}
}
