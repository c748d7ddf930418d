package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// The errors of this file read on from the value that they are about.
var (
	errDuration = errors.New("is not a duration; write it as 90s, 15m, 1h30m or 1d12h (also ms, w, M for 30 days and y)")
	errTooLong  = errors.New("is longer than 292 years")
	errSize     = errors.New("is not a size; write it as 1024, 10MB or 64MiB")
	errTime     = errors.New("is not a time with its zone; write it as 2026-01-31T09:00:00Z or 2026-01-31T09:00:00+01:00")
	errRate     = errors.New("is not a rate; write messages a second as 500, or bytes a second as 10MB")
)

var (
	durationPart = regexp.MustCompile(`^([0-9]+\.?[0-9]*|\.[0-9]+) ?(ns|us|µs|μs|ms|[smhdDwWMyY]) ?`)
	sizeText     = regexp.MustCompile(`^(?i)[0-9]+(\.[0-9]+)? ?([kmgtpe]i?)?b?$`)
	// thousands is how much of Europe writes one thousand, and the rest one.
	thousands  = regexp.MustCompile(`^[1-9][0-9]{0,2}\.000([^0-9]|$)`)
	numberText = regexp.MustCompile(`^[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$`)
)

// parseDuration reads Go's durations, and also d (days), w (weeks), M (30 days)
// and y (365 days), in any mix and with fractions: "1d12h", "1.5w". It refuses
// a negative one.
func parseDuration(text string) (time.Duration, error) {
	text = strings.TrimPrefix(strings.TrimSpace(text), "+")
	if text == "0" {
		return 0, nil
	}
	var total time.Duration
	for {
		part := durationPart.FindStringSubmatch(text)
		if part == nil {
			return 0, errDuration
		}
		unit, times := goUnit(part[2])
		d, err := time.ParseDuration(part[1] + unit)
		if err != nil || int64(d) > int64(math.MaxInt64-total)/times {
			return 0, errTooLong
		}
		total += time.Duration(int64(d) * times)
		text = text[len(part[0]):]
		if text == "" {
			return total, nil
		}
	}
}

// goUnit gives a unit as a multiple of one that Go knows.
func goUnit(unit string) (string, int64) {
	switch unit {
	case "d", "D":
		return "h", 24
	case "w", "W":
		return "h", 7 * 24
	case "M":
		return "h", 30 * 24
	case "y", "Y":
		return "h", 365 * 24
	}
	return unit, 1
}

// parseBytes reads a size such as "1024", "10MB" or "64MiB".
func parseBytes(text string) (Bytes, error) {
	if n, err := parseWhole(text); err == nil && n >= 0 {
		return Bytes(n), nil
	}
	// humanize alone would read "1,5MB" as 15 MB.
	size, err := humanize.ParseBytes(text)
	if err != nil || !sizeText.MatchString(text) || thousands.MatchString(text) || size > math.MaxInt64 {
		return 0, errSize
	}
	return Bytes(size), nil
}

func parseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(text, " ", "T", 1)))
	if err != nil {
		return t, errTime
	}
	// Without a zone's name to differ in, equal settings compare equal.
	return t.UTC(), nil
}

// parseBool also takes YAML 1.1's words, as Choria Stream Replicator did.
func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "y", "on":
		return true, nil
	case "false", "no", "n", "off":
		return false, nil
	}
	return false, errors.New("is not true or false")
}

func parseNumber(text string) (float64, error) {
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || !numberText.MatchString(text) || thousands.MatchString(text) {
		return 0, errors.New("is not a number")
	}
	return n, nil
}

// parseWhole also takes "1_000" and "1e6".
func parseWhole(text string) (int64, error) {
	if n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64); err == nil {
		return n, nil
	}
	n, err := parseNumber(text)
	if err != nil || n != math.Trunc(n) || math.Abs(n) > 1<<53 {
		return 0, errors.New("is not a whole number")
	}
	return int64(n), nil
}

// UnmarshalText reads the short form of rate_limit: messages a second ("500")
// or bytes a second ("10MB"), either with or without "/s".
func (r *RateLimit) UnmarshalText(text []byte) (err error) {
	if *r, err = parseRate(string(text)); err != nil {
		return fmt.Errorf("%s %w", quote(string(text)), err)
	}
	return nil
}

func parseRate(text string) (RateLimit, error) {
	text = strings.TrimSpace(strings.TrimSuffix(text, "/s"))
	if messages, err := parseNumber(text); err == nil && messages >= 0 {
		return RateLimit{Messages: messages}, nil
	}
	// "10k" could be messages or bytes, and "10Mb" bytes or bits.
	size, err := parseBytes(text)
	inBytes := strings.HasSuffix(text, "B") || strings.HasSuffix(text, "b") && text == strings.ToLower(text)
	if err != nil || !inBytes {
		return RateLimit{}, errRate
	}
	return RateLimit{Bytes: size}, nil
}
