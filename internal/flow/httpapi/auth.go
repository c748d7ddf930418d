package httpapi

import (
	"cmp"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/streamreplicator/sr/config"
)

// The types of [Auth].
const (
	Basic   = "basic"
	Bearer  = "bearer"
	APIKey  = "api_key"
	Session = "session"
)

// Auth is the block under source_auth or target_auth. A nil *Auth uses the
// URL's user and password, if it has them.
type Auth struct {
	// Type is [Basic], [Bearer], [APIKey] or [Session]. The other keys imply it.
	Type string `yaml:"type"`
	// Username and Password default to the URL's.
	Username string `yaml:"username"`
	Password string `yaml:"password"`
	// Token is the bearer token.
	Token string `yaml:"token"`
	// APIKey is an Elasticsearch API key: its encoded form, or "id:key".
	APIKey string `yaml:"api_key"`
	// Session is the value of a session cookie that was obtained elsewhere.
	// Without it, a session is opened with Username and Password.
	Session string `yaml:"session"`
	// Cookie is the name of the cookie that carries Session.
	Cookie string `yaml:"cookie"`
	// LoginURL takes {"name": ..., "password": ...} by POST, and sets cookies.
	LoginURL string `yaml:"login_url"`
}

// Sessions is what a kind of server has for [Auth.Cookie] and [Auth.LoginURL].
// The zero value stands for a server of which nothing is known.
type Sessions struct{ Cookie, LoginURL string }

// Kind is the type of a, stated or implied. It is "" for a nil a.
func (a *Auth) Kind() string {
	switch {
	case a == nil:
		return ""
	case a.Type != "":
		return a.Type
	case a.Token != "":
		return Bearer
	case a.APIKey != "":
		return APIKey
	case a.Session != "" || a.Cookie != "" || a.LoginURL != "":
		return Session
	}
	return Basic
}

// complete returns a with everything that it leaves to the URL and the server filled in.
func (a *Auth) complete(at Address, known Sessions) Auth {
	var whole Auth
	if a != nil {
		whole = *a
	}
	whole.Type = a.Kind()
	if at.User != nil {
		password, _ := at.User.Password()
		whole.Type = cmp.Or(whole.Type, Basic)
		whole.Username = cmp.Or(whole.Username, at.User.Username())
		whole.Password = cmp.Or(whole.Password, password)
	}
	whole.Cookie = cmp.Or(whole.Cookie, known.Cookie)
	whole.LoginURL = cmp.Or(whole.LoginURL, known.LoginURL)
	return whole
}

// Validate reports the mistakes in a, which stands under key and may be nil.
func (a *Auth) Validate(key string, at Address, known Sessions, mistake config.Report) {
	if a == nil {
		return
	}
	whole := a.complete(at, known)
	unused := func(name, value string) {
		if value != "" {
			mistake(key+"."+name, "has no use with type %s", whole.Type)
		}
	}
	if at.User != nil && a.Username != "" && a.Username != at.User.Username() {
		mistake(key+".username", "differs from the user in the URL; give only one of them")
	}

	// A secret that goes in a header is the only credential.
	sole := func(name, value string) {
		if strings.TrimSpace(value) == "" {
			mistake(key+"."+name, "is required for %s authentication", whole.Type)
		} else if !httpguts.ValidHeaderFieldValue(strings.TrimSpace(value)) {
			mistake(key+"."+name, "holds a line break or another character that a header cannot carry")
		}
		if at.User != nil {
			mistake(key+"."+name, "cannot be used with a user in the URL; give only one of them")
		}
		unused("username", a.Username)
		unused("password", a.Password)
	}
	if whole.Type != APIKey {
		unused("api_key", a.APIKey)
	}

	switch whole.Type {
	case Basic:
		if whole.Username == "" {
			mistake(key+".username", "is required for basic authentication")
		}
		unused("token", a.Token)
	case Bearer:
		sole("token", a.Token)
	case APIKey:
		sole("api_key", a.APIKey)
		unused("token", a.Token)
	case Session:
		whole.validateSession(key, mistake)
		unused("token", a.Token)
		return
	default:
		mistake(key+".type", "must be %s, %s, %s or %s", Basic, Bearer, APIKey, Session)
		return
	}
	unused("session", a.Session)
	unused("cookie", a.Cookie)
	unused("login_url", a.LoginURL)
}

func (a *Auth) validateSession(key string, mistake config.Report) {
	if a.Session != "" {
		if a.Cookie == "" {
			mistake(key+".cookie", "is required: it names the cookie that carries the session")
		} else if err := (&http.Cookie{Name: a.Cookie, Value: a.Session}).Valid(); err != nil {
			mistake(key+".session", "and its cookie's name hold a character that a cookie cannot carry")
		}
	}
	switch {
	case a.Username == "" && a.Session == "":
		mistake(key+".username", "is required to open a session; or give an existing one as session")
	case a.Username == "":
	case a.LoginURL == "":
		mistake(key+".login_url", "is required to open a session with a user name")
	default:
		if _, err := ParseAddress(a.LoginURL); err != nil {
			mistake(key+".login_url", "%v", err)
		}
	}
}
