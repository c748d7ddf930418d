package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/idtrack"
)

// stateSearch is sr admin state.
type stateSearch struct {
	path                  string
	flagValue, argValue   *regexp.Regexp
	since                 time.Duration
	advised, values, json bool
}

// stateMatch is an entry, and the file that it is from.
type stateMatch struct {
	idtrack.Entry
	file string
}

func addAdminState(c *cli) {
	var s stateSearch
	cmd := c.admin.Command("state", "Searches sampling state files")
	cmd.Arg("path", "A state file, or a folder of them").Required().StringVar(&s.path)
	cmd.Arg("sender", "The same as --value").RegexpVar(&s.argValue)
	cmd.Flag("value", "List only senders that match this regular expression").PlaceHolder("REGEX").RegexpVar(&s.flagValue)
	cmd.Flag("since", "List only senders seen within this time").PlaceHolder("DURATION").DurationVar(&s.since)
	cmd.Flag("advised", "Include senders that have timed out").Default("true").BoolVar(&s.advised)
	cmd.Flag("values", "List only the senders' names").BoolVar(&s.values)
	cmd.Flag("json", "Print a JSON array").BoolVar(&s.json)
	c.handle(cmd, func(ctx context.Context) error { return s.run(ctx, os.Stdout, time.Now()) })
}

// run prints what the readable files hold, and then fails if there were others.
func (s *stateSearch) run(ctx context.Context, w io.Writer, now time.Time) error {
	files, unread := stateFiles(s.path)
	if len(files) == 0 && unread != nil {
		return unread
	}
	var matches []stateMatch
	for _, file := range files {
		senders, err := idtrack.File(file).Senders()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		unread = errors.Join(unread, err)
		if err != nil {
			continue
		}
		for e := range senders {
			if s.selects(e, now) {
				matches = append(matches, stateMatch{e, file})
			}
		}
	}
	if len(files) == 1 && len(matches) == 0 && unread != nil {
		return unread
	}
	slices.SortFunc(matches, func(a, b stateMatch) int {
		if order := strings.Compare(a.Name, b.Name); order != 0 {
			return order
		}
		return cmp.Compare(a.file, b.file)
	})
	if s.values {
		matches = slices.CompactFunc(matches, func(a, b stateMatch) bool { return a.Name == b.Name })
	}
	out := bufio.NewWriterSize(w, 64<<10)
	if s.json {
		s.printJSON(out, matches)
	} else {
		s.printText(out, matches, now)
	}
	return errors.Join(out.Flush(), unread)
}

func stateFiles(root string) (files []string, unread error) {
	if info, err := os.Stat(root); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return []string{root}, nil
	}
	// With a separator at its end, a root that is a symbolic link is followed.
	err := filepath.WalkDir(root+string(filepath.Separator), func(path string, d fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) { // a running flow's drafts come and go
			return nil
		}
		unread = errors.Join(unread, err)
		if err == nil && !d.IsDir() && filepath.Ext(path) == ".json" {
			files = append(files, path)
		}
		return nil
	})
	return files, errors.Join(unread, err)
}

func (s *stateSearch) selects(e idtrack.Entry, now time.Time) bool {
	return (s.advised || !e.Advised) &&
		(s.since <= 0 || e.Seen.Add(s.since) > idtrack.At(now)) &&
		(s.flagValue == nil || s.flagValue.MatchString(e.Name)) &&
		(s.argValue == nil || s.argValue.MatchString(e.Name))
}

func (s *stateSearch) printJSON(out *bufio.Writer, matches []stateMatch) {
	fmt.Fprint(out, "[")
	for i, m := range matches {
		item := out.AvailableBuffer()
		if i > 0 {
			item = append(item, ',')
		}
		if s.values {
			item = gjson.AppendJSONString(item, m.Name)
		} else {
			item = addField(m.AppendJSON(item), "file", m.file)
		}
		_, _ = out.Write(item) // Flush has the error
	}
	fmt.Fprintln(out, "]")
}

// addField adds to the JSON object, not an empty one, with which text ends.
func addField(text []byte, name, value string) []byte {
	text = append(gjson.AppendJSONString(append(text[:len(text)-1], ','), name), ':')
	return append(gjson.AppendJSONString(text, value), '}')
}

func (s *stateSearch) printText(out io.Writer, matches []stateMatch, now time.Time) {
	if len(matches) == 0 && !s.values {
		fmt.Fprintln(out, "No items matched")
	}
	when := func(t idtrack.Time) string {
		if t == 0 {
			return "never"
		}
		return t.Time().Format(time.RFC3339) + " (" + now.Sub(t.Time()).Round(time.Second).String() + ")"
	}
	for _, m := range matches {
		if s.values {
			fmt.Fprintln(out, printable(m.Name))
			continue
		}
		fmt.Fprintf(out, `           Value: %s
            File: %s
       Seen Time: %s
     Copied Time: %s
    Payload Size: %d
         Advised: %t

`, printable(m.Name), printable(m.file), when(m.Seen), when(m.Copied), m.Size, m.Advised)
	}
}
