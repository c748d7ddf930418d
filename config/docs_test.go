package config

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/nats/natsurl"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheExampleLoads(t *testing.T) {
	c, err := Load("../config.yaml.example")
	if err != nil {
		t.Fatal(err)
	}
	f := c.Streams[1]
	if got := subjects.NewMapping(f.TargetSubjectPrefix, f.TargetSubjectRemove, f.Stream, f.TargetStream).Apply("events.audit.login"); got != "audit.EAST.login" {
		t.Errorf("its comment is wrong: the subject becomes %s", got)
	}
	// So do the settings that it shows in comments.
	commented := regexp.MustCompile(`(?m)^# ([ -]*[a-z_]+:)`)
	if c := load(t, commented.ReplaceAllString(readFile(t, "../config.yaml.example"), "$1")); c.Heartbeats == nil || c.TLS == nil {
		t.Errorf("got %+v", c)
	}
}

// keyPaths lists the keys below t as the reference names them: a flow's by
// themselves, and those of tls and choria blocks once for all.
func keyPaths(t reflect.Type, path string) (paths []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	switch t {
	case reflect.TypeFor[Flow]():
		path = ""
	case reflect.TypeFor[TLS](), reflect.TypeFor[Choria]():
		path = strings.ToLower(t.Name())
	}
	if t.Kind() == reflect.Struct {
		for _, k := range keysOf(t) {
			paths = append(append(paths, join(path, k.name)), keyPaths(t.FieldByIndex(k.index).Type, join(path, k.name))...)
		}
	}
	return paths
}

func TestTheReferenceListsExactlyTheKeys(t *testing.T) {
	page := readFile(t, "../docs/configuration.md")
	var listed []string
	for _, cell := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(page, -1) {
		for _, name := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(cell, -1) {
			listed = append(listed, name[1])
		}
	}
	known := append(keyPaths(reflect.TypeFor[Config](), ""), natsurl.Options()...)
	for _, name := range slices.Concat(known, listed) {
		if slices.Contains(known, name) != slices.Contains(listed, name) {
			t.Errorf("%s is in only one of the code and the reference", name)
		}
	}

	t.Setenv("CENTRAL_PASSWORD", "x")
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(page, -1) {
		load(t, block[1])
	}
}

func TestTheReferenceGivesTheDefaults(t *testing.T) {
	page := readFile(t, "../docs/configuration.md")
	stated := func(key string) string {
		cell := regexp.MustCompile("\\| `" + regexp.QuoteMeta(key) + "` \\| `([^`]+)`").FindStringSubmatch(page)
		if cell == nil {
			t.Fatalf("%s has no default", key)
		}
		return key[strings.LastIndexByte(key, '.')+1:] + ": " + cell[1] + "\n"
	}
	const flow, beats = "inspect_field: id\n    inspect_duration: 1h", "heartbeats:\n  url: a\n  subjects: [{subject: b}]\n"
	spelledOut := oneFlow(flow, stated("on_error"), stated("max_senders")) + stated("max_buffer") + stated("loglevel") +
		"election:\n  " + stated("election.bucket") + beats + "  " + stated("heartbeats.interval")
	if got, want := load(t, spelledOut), load(t, oneFlow(flow)+beats); !reflect.DeepEqual(got, want) {
		t.Errorf("the reference says %+v, and the code %+v", got, want)
	}
}
