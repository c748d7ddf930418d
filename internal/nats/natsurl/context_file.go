package natsurl

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strings"
)

// maxContextSize is many times a context with its credentials embedded.
const maxContextSize = 1 << 20

// Context is what the nats CLI saves under a name. It is read here, and not
// by the CLI's library, which would link a part of the server into every program that embeds sr.
type Context struct {
	Name string `json:"-"`
	URL  string `json:"url"`
	Login

	// CA, Cert and Key name files.
	CA       string `json:"ca"`
	Cert     string `json:"cert"`
	Key      string `json:"key"`
	TLSFirst bool   `json:"tls_first"`

	Domain      string `json:"jetstream_domain"`
	APIPrefix   string `json:"jetstream_api_prefix"`
	InboxPrefix string `json:"inbox_prefix"`
}

// Login is a context's. Each field but User may refer to its secret with file://, env:// or data:.
type Login struct {
	User     string `json:"user"`
	Password string `json:"password"`
	Token    string `json:"token"`
	Creds    string `json:"creds"`
	NKey     string `json:"nkey"`
	JWT      string `json:"user_jwt"`
	Seed     string `json:"user_seed"`
}

// contextFile adds the settings that sr cannot follow. To ignore one would be to connect otherwise than the CLI does.
type contextFile struct {
	Context
	SocksProxy string `json:"socks_proxy"`
	CertStore  string `json:"windows_cert_store"`
	NSC        string `json:"nsc"`
}

// LoadContext reads a context's file as it is now. An error reads on from "the context".
func LoadContext(name string) (*Context, error) {
	text, err := readContext(name)
	if err != nil {
		return nil, err
	}
	var saved contextFile
	var syntax *json.SyntaxError
	if err := json.Unmarshal(text, &saved); errors.As(err, &syntax) { // its text quotes a character, perhaps of a password
		return nil, fmt.Errorf("is not valid JSON, at byte %d", syntax.Offset)
	} else if err != nil {
		return nil, fmt.Errorf("is not as the nats CLI writes it: %w", err)
	}
	if err := saved.checkSupported(); err != nil {
		return nil, err
	}
	c := &saved.Context
	c.Name, c.URL = name, cmp.Or(c.URL, "nats://127.0.0.1:4222") // the CLI's default
	c.CA, c.Cert, c.Key = FilePath(c.CA), FilePath(c.Cert), FilePath(c.Key)
	return c, nil
}

func readContext(name string) ([]byte, error) {
	root := os.Getenv("XDG_CONFIG_HOME")
	if root == "" {
		// The CLI goes by the user's entry, and not by $HOME.
		account, err := user.Current()
		if err != nil || account.HomeDir == "" {
			return nil, errors.New("cannot be found, since this user has no home folder; set XDG_CONFIG_HOME")
		}
		root = filepath.Join(account.HomeDir, ".config")
	}
	path := filepath.Join(root, "nats", "context", name+".json")
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("does not exist: there is no %s", path)
	} else if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxContextSize+1))
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	if len(text) > maxContextSize {
		return nil, fmt.Errorf("is larger than %d MiB", maxContextSize>>20)
	}
	return text, nil
}

func (c *contextFile) checkSupported() error {
	const noProgram = "gets its login from the program %s, which sr does not run; give the context a file or env://NAME"
	for _, secret := range []string{c.Password, c.Token, c.Creds, c.NKey, c.JWT, c.Seed} {
		if program := Scheme(secret); program == "op" || program == "nsc" {
			return fmt.Errorf(noProgram, program)
		}
	}
	switch {
	case c.NSC != "":
		return fmt.Errorf(noProgram, "nsc")
	case c.SocksProxy != "":
		return errors.New("goes through a SOCKS proxy, and sr cannot")
	case c.CertStore != "":
		return errors.New("uses the Windows certificate store, and sr cannot")
	}
	return nil
}

// FilePath is the file that a context's setting names, with or without file://, and with its variables replaced.
func FilePath(setting string) string {
	if Scheme(setting) == "file" {
		_, setting, _ = strings.Cut(setting, "://")
	}
	return os.ExpandEnv(setting)
}
