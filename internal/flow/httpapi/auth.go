package httpapi

import (
	"cmp"
	"net/http"

	"golang.org/x/net/http/httpguts"

	"github.com/streamreplicator/sr/config"
)

// The types of [Auth].
const (
	Basic   = "basic"
	Bearer  = "bearer"
	Session = "session"
)

// Auth is the block under source_auth or target_auth. A nil *Auth uses the
// URL's user and password, if it has them.
type Auth struct {
	// Type is [Basic], [Bearer] or [Session]. The other keys imply it.
	Type string `yaml:"type"`
	// Username and Password default to the URL's.
	Username string `yaml:"username"`
	Password string `yaml:"password"`
	// Token is the bearer token.
	Token string `yaml:"token"`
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

	switch whole.Type {
	case Basic:
		if whole.Username == "" {
			mistake(key+".username", "is required for basic authentication")
		}
		unused("token", a.Token)
	case Bearer:
		if a.Token == "" {
			mistake(key+".token", "is required for bearer authentication")
		} else if !httpguts.ValidHeaderFieldValue(bearer(a.Token)) {
			mistake(key+".token", "holds a line break or another character that a header cannot carry")
		}
		if at.User != nil {
			mistake(key+".token", "cannot be used with a user in the URL; give only one of them")
		}
		unused("username", a.Username)
		unused("password", a.Password)
	case Session:
		whole.validateSession(key, mistake)
		unused("token", a.Token)
		return
	default:
		mistake(key+".type", "must be %s, %s or %s", Basic, Bearer, Session)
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
