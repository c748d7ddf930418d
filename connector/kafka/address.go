package kafka

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
)

const (
	plainScheme = "kafka"
	tlsScheme   = "kafka+tls"
	defaultPort = "9092"
)

// address is target_url, taken apart.
type address struct {
	brokers            []string
	username, password string
	tls, insecure      bool
}

// parseAddress reads a list of brokers, where only the first needs its scheme. Its errors never quote the URL.
func parseAddress(raw string) (address, error) {
	var a address
	scheme, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(raw)), "://")
	if scheme != plainScheme && scheme != tlsScheme {
		return a, errors.New("must begin with kafka:// or kafka+tls://")
	}
	a.tls = scheme == tlsScheme

	for broker := range strings.SplitSeq(raw, ",") {
		broker = strings.TrimSpace(broker)
		if !strings.Contains(broker, "://") {
			if strings.Contains(broker, "@") {
				return a, errors.New("has a comma before its @; write it as %2C")
			}
			broker = scheme + "://" + broker
		}
		u, err := url.Parse(broker)
		if err != nil || u.Hostname() == "" || strings.ContainsAny(u.Hostname(), "[]") || u.Fragment != "" {
			return a, errors.New("is not a list of brokers like kafka://host:9092,host:9092; percent-encode any of @ : / ? # % , and space in a user name or password")
		}
		if u.Scheme != scheme {
			return a, errors.New("mixes schemes")
		}
		if err := a.add(u); err != nil {
			return a, err
		}
	}
	return a, nil
}

func (a *address) add(u *url.URL) error {
	if strings.Trim(u.Path, "/") != "" {
		return errors.New("has a path; name the topic with the key topic")
	}
	port := cmp.Or(u.Port(), defaultPort)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return errors.New("has a port above 65535")
	}
	a.brokers = append(a.brokers, net.JoinHostPort(u.Hostname(), port))
	if u.User != nil {
		a.username = u.User.Username()
		a.password, _ = u.User.Password()
	}
	for name, values := range u.Query() {
		var err error
		if a.insecure, err = strconv.ParseBool(cmp.Or(values[0], "true")); err != nil || name != "insecure" {
			return errors.New("takes only the option insecure=true")
		}
		if a.insecure && !a.tls {
			return errors.New("has the option insecure, which needs kafka+tls://")
		}
	}
	return nil
}
