package httpapi

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Address is a connector's URL, taken apart.
type Address struct {
	// Scheme is the connector's own, without "+http" or "+https".
	Scheme string
	// URL is an http or https URL, without the user and the insecure option.
	URL url.URL
	// User is nil if the URL names none.
	User *url.Userinfo
	// Insecure accepts any certificate.
	Insecure bool
}

// ParseAddress reads one URL: http, https, or a connector's scheme, which
// means plain HTTP unless it ends in "+https". Its errors never quote the URL.
func ParseAddress(raw string) (Address, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil {
		return Address{}, errors.New("is not a valid URL; percent-encode any of @ : / ? # % and space in a user name or password")
	}
	if u.Scheme == "" || u.Hostname() == "" {
		return Address{}, errors.New("needs a scheme and a host, as in scheme://host:port")
	}
	if strings.Contains(u.Fragment, "@") {
		return Address{}, errors.New("has a # before its @; write it as %23")
	}
	if port := u.Port(); port != "" {
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return Address{}, errors.New("has a port above 65535")
		}
	}

	scheme, transport, _ := strings.Cut(u.Scheme, "+")
	a := Address{Scheme: scheme, User: u.User, URL: *u}
	a.URL.User, a.URL.Fragment, a.URL.RawFragment = nil, "", ""
	switch {
	case transport == "https" || u.Scheme == "https":
		a.URL.Scheme = "https"
	case transport == "http" || transport == "":
		a.URL.Scheme = "http"
	default:
		return Address{}, fmt.Errorf("has an unknown scheme; use %s or %[1]s+https", scheme)
	}

	// The other options keep their order and spelling, which a signed URL depends on.
	options := strings.Split(u.RawQuery, "&")
	a.URL.RawQuery = strings.Join(slices.DeleteFunc(options, func(option string) bool {
		name, value, valued := strings.Cut(option, "=")
		if name != "insecure" {
			return false
		}
		a.Insecure = true
		if valued {
			a.Insecure, err = strconv.ParseBool(value)
		}
		return true
	}), "&")
	if err != nil {
		return Address{}, errors.New("has an insecure option that is neither true nor false")
	}
	return a, nil
}
