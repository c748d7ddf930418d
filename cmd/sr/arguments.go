package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/choria-io/fisk"

	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// hideLogins keeps the login of a URL that was given in the wrong place out of what is written to out.
func hideLogins(out io.Writer, args []string) io.Writer {
	var pairs []string
	for _, arg := range args {
		if flag, value, joined := strings.Cut(arg, "="); joined && strings.HasPrefix(flag, "--") {
			arg = value
		}
		if strings.Contains(arg, "@") && strings.Contains(arg, ":") {
			pairs = append(pairs, arg, natsurl.Redact(arg))
		}
	}
	return replacingWriter{out, strings.NewReplacer(pairs...)}
}

type replacingWriter struct {
	out      io.Writer
	replacer *strings.Replacer
}

func (w replacingWriter) Write(text []byte) (int, error) {
	_, err := w.replacer.WriteString(w.out, string(text))
	return len(text), err
}

// durationValue is a flag's value whose error, unlike fisk's own, names the flag.
type durationValue struct {
	flag  string
	value *time.Duration
}

func durationFlag(flag *fisk.FlagClause) *time.Duration {
	d := durationValue{flag.Model().Name, new(time.Duration)}
	flag.SetValue(d)
	return d.value
}

func (d durationValue) String() string { return d.value.String() }

func (d durationValue) Set(text string) (err error) {
	if *d.value, err = fisk.ParseDuration(text); err != nil || *d.value < 0 {
		return fmt.Errorf("--%s takes a duration such as 30s or 5m, not %q", d.flag, text)
	}
	return nil
}
