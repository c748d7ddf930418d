package natsurl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"
)

// contextScheme starts context://NAME, which stands for what the nats CLI has saved under that name.
const contextScheme = "context"

var (
	errContextInList = errors.New("has a context in a list; context://NAME stands alone, and brings its own servers")
	errContextName   = errors.New("is not of the form context://NAME, with a name that nats context ls shows; a login goes in the context")
)

// parseContext reads context://NAME. Options after the name override the context's own.
func parseContext(text string) (List, error) {
	name, query, err := splitContext(text)
	if err != nil {
		return List{}, err
	}
	given := map[string]string{}
	if err := parseQuery(query, given); err != nil {
		return List{}, err
	}
	saved, err := LoadContext(name)
	if err != nil {
		return List{}, fmt.Errorf("names the context %q, which %w", name, err)
	}
	options := saved.options()
	servers, err := parseServers(saved.URL, options)
	if err != nil {
		return List{}, fmt.Errorf("names the context %q, whose url %w", name, err)
	}
	if given["domain"] != "" || given["api_prefix"] != "" {
		delete(options, "domain")
		delete(options, "api_prefix")
	}
	maps.Copy(options, given)
	list := List{Servers: servers, Context: saved}
	if err := list.setOptions(options); err != nil {
		return List{}, fmt.Errorf("with the context %q %w", name, err)
	}
	return list, nil
}

func splitContext(text string) (name, query string, err error) {
	escaped, query, _ := strings.Cut(text[len(contextScheme+"://"):], "?")
	if strings.Contains(escaped, ",") || nextURL.MatchString(query) {
		return "", "", errContextInList
	}
	// What stands before an @ may be a password, so it must not be shown as a name.
	name, err = url.PathUnescape(strings.TrimSuffix(escaped, "/"))
	if err != nil || name == "" || strings.Contains(escaped, "@") || strings.ContainsAny(name, `/\`) {
		return "", "", errContextName
	}
	return name, query, nil
}

// options gives those of a context's settings that a URL has options for.
func (c *Context) options() map[string]string {
	options := map[string]string{}
	switch {
	case c.Domain != "":
		options["domain"] = c.Domain
	case c.APIPrefix != "":
		options["api_prefix"] = c.APIPrefix
	}
	if c.InboxPrefix != "" {
		options["inbox_prefix"] = c.InboxPrefix
	}
	if c.TLSFirst {
		options["tls_handshake_first"] = "true"
	}
	return options
}

// SameLogin reports whether two lists log in alike, leaving aside what stands before their hosts.
func (l List) SameLogin(other List) bool {
	ours, theirs := cmp.Or(l.Context, &Context{}), cmp.Or(other.Context, &Context{})
	return ours.Login == theirs.Login && ours.Cert == theirs.Cert &&
		l.Credentials == other.Credentials && l.JWT == other.JWT && l.NKey == other.NKey
}

// Address is [Redact], with a context's servers in place of its name.
func Address(urls string) string {
	if Scheme(urls) == contextScheme {
		if list, err := Parse(urls); err == nil {
			return Redact(list.Context.URL)
		}
	}
	return Redact(urls)
}
