package natsurl

import (
	"regexp"
	"strings"
)

const (
	schemeText = `([A-Za-z][A-Za-z0-9+.-]*)://`
	hostText   = `(?:[\pL\pN._-]*|\[[0-9A-Za-z:.%]+\])(?::[0-9]{1,5})?`
)

var (
	leadingScheme = regexp.MustCompile(`^` + schemeText)
	nextURL       = regexp.MustCompile(`,\s*` + schemeText)
	hostList      = regexp.MustCompile(`^` + hostText + `(?:,\s*` + hostText + `)*$`)
	fileOption    = regexp.MustCompile(`[?&](?:credentials|jwt|nkey)=[^&]*`)
)

// Redact returns a list of URLs, of any scheme, without logins and options.
// Of a URL so malformed that a secret might pass for a host, it keeps only the scheme.
func Redact(urls string) string {
	var clean []string
	start := 0
	for _, next := range nextURL.FindAllStringIndex(urls, -1) {
		clean = append(clean, redactOne(urls[start:next[0]]))
		start = next[0] + 1
	}
	return strings.Join(append(clean, redactOne(urls[start:])), ",")
}

func redactOne(entry string) string {
	entry = strings.TrimSpace(entry)
	scheme, authority, rest := split(entry)
	hosts := authority[strings.LastIndexByte(authority, '@')+1:]
	if misplacedAt(entry) || !hostList.MatchString(hosts) {
		return scheme + "[redacted]"
	}
	if end := strings.IndexAny(rest, "?#;& "); end >= 0 {
		rest = rest[:end]
	}
	return scheme + hosts + rest
}

// split cuts a URL into "scheme://", "login@hosts" and what follows.
func split(entry string) (scheme, authority, rest string) {
	scheme = leadingScheme.FindString(entry)
	authority = entry[len(scheme):]
	if end := strings.IndexAny(authority, "/?#"); end >= 0 {
		return scheme, authority[:end], authority[end:]
	}
	return scheme, authority, ""
}

// misplacedAt reports an '@' after the host, other than in a file's name: the
// sign of a password with a '/', '?' or '#' that was not escaped.
func misplacedAt(entry string) bool {
	_, _, rest := split(entry)
	return strings.Contains(fileOption.ReplaceAllString(rest, ""), "@")
}
