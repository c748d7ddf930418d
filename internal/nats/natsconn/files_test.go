package natsconn

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func asPeopleSaveIt(text []byte) [][]byte {
	endingLines := func(end string) []byte { return bytes.ReplaceAll(text, []byte("\n"), []byte(end)) }
	return [][]byte{
		append([]byte("\ufeff"), text...),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(endingLines("\r\n"))),
		append(endingLines("  \n"), "  \n"...),
		append([]byte("    "), endingLines("\n    ")...),
		bytes.TrimSpace(text),
	}
}

func TestCertificatesAsPeopleSaveThem(t *testing.T) {
	first, second := newAuthority(t), newAuthority(t)
	bundle := append(must(os.ReadFile(first.file)), must(os.ReadFile(second.file))...)
	want := must(TLSConfig(&config.TLS{CA: write(t, bundle)}, false))
	keys := asPeopleSaveIt(must(os.ReadFile(first.keyFile)))
	for i, saved := range asPeopleSaveIt(bundle) {
		got, err := TLSConfig(&config.TLS{CA: write(t, saved), Cert: write(t, saved), Key: write(t, keys[i])}, false)
		if err != nil || !got.RootCAs.Equal(want.RootCAs) {
			t.Errorf("form %d: an authority is lost, or %v", i, err)
		}
	}
}

func TestATildeIsTheHomeFolder(t *testing.T) {
	file := write(t, []byte("text\n"))
	t.Setenv("HOME", filepath.Dir(file))
	text, err := readText("~/" + filepath.Base(file))
	natstest.Must(t, err)
	if string(text) != "text\n" {
		t.Errorf("got %q", text)
	}
}
