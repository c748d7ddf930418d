package natsconn

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// withContextTLS puts a context's authority and certificate, where it has them, in place of a block's.
func withContextTLS(block *config.TLS, saved *natsurl.Context) *config.TLS {
	if saved == nil {
		return block
	}
	files := *cmp.Or(block, &config.TLS{})
	files.CA = cmp.Or(saved.CA, files.CA)
	if saved.Cert != "" && saved.Key != "" {
		files.Cert, files.Key = saved.Cert, saved.Key
	}
	return &files
}

// loginFromContext chooses among a context's logins as the nats CLI does.
// Each attempt takes the secrets as they are then.
func loginFromContext(opts *nats.Options, saved *natsurl.Context) (err error) {
	current := func() natsurl.Login {
		fresh, err := natsurl.LoadContext(saved.Name)
		if err != nil || fresh.URL != saved.URL { // a login for other servers must not be sent to these
			return saved.Login
		}
		return fresh.Login
	}
	key := func(name string, setting func() string) secret {
		return secret{name: fmt.Sprintf("%s of context %s", name, saved.Name), read: func() ([]byte, error) { return readKey(setting()) }}
	}
	seed := key("user_seed", func() string { return current().Seed })
	switch {
	case saved.User != "":
		// The callback can give no error. If the password is lost later on, the server refuses the login.
		_, err = readPassword(saved.Password)
		opts.UserInfo = func() (string, string) {
			login := current()
			password, _ := readPassword(login.Password)
			return login.User, password
		}
	case saved.Creds != "":
		creds := key("creds", func() string { return current().Creds })
		loginWithJWT(opts, creds, creds)
	case saved.NKey != "":
		err = loginWithNKey(opts, key("nkey", func() string { return current().NKey }))
	case saved.JWT != "":
		loginWithJWT(opts, key("user_jwt", func() string { return current().JWT }), seed)
		if saved.Seed == "" { // a bearer token
			opts.SignatureCB = func([]byte) ([]byte, error) { return nil, nil }
		}
	}
	if saved.Token != "" && err == nil {
		_, err = readPassword(saved.Token)
		opts.TokenHandler = func() string {
			token, _ := readPassword(current().Token)
			return token
		}
	}
	return err
}

// readPassword reads a setting that is the secret itself, unless it is a reference.
func readPassword(setting string) (string, error) {
	text, isReference, err := dereference(setting)
	if err != nil {
		return "", credentialsError(err)
	}
	if !isReference {
		return setting, nil
	}
	return strings.TrimRight(string(text), "\r\n"), nil
}

// readKey reads a setting that names a file, unless it is a reference, a JWT or a seed.
func readKey(setting string) ([]byte, error) {
	if text, isReference, err := dereference(setting); isReference {
		return text, err
	}
	if natsurl.IsKey(setting) || strings.Contains(setting, "-----BEGIN") {
		return []byte(setting), nil
	}
	return readText(natsurl.FilePath(setting))
}

// dereference fetches what a setting refers to with file://, env:// or data:.
func dereference(setting string) (text []byte, isReference bool, err error) {
	if encoded, embedded := strings.CutPrefix(setting, "data:"); embedded && strings.Contains(encoded, ";base64,") {
		_, encoded, _ = strings.Cut(encoded, ",")
		if text, err = base64.StdEncoding.DecodeString(encoded); err != nil {
			return nil, true, errors.New("what the context embeds is not base64")
		}
		return text, true, nil
	}
	switch natsurl.Scheme(setting) {
	case "file":
		text, err = readText(natsurl.FilePath(setting))
		return text, true, err
	case "env":
		_, name, _ := strings.Cut(setting, "://")
		if os.Getenv(name) == "" {
			return nil, true, fmt.Errorf("the context's variable %s is not set", name)
		}
		return []byte(os.Getenv(name)), true, nil
	}
	return nil, false, nil
}
