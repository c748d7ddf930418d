package natsconn

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize is many times a bundle of every public authority.
const maxFileSize = 4 << 20

// readText reads a file of certificates, keys or tokens, without the spaces
// that pasting leaves around its lines.
func readText(path string) ([]byte, error) {
	// No shell expands a tilde in the middle of a URL.
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		path = filepath.Join(home, path[1:])
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	}
	var trimmed []byte
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		trimmed = append(append(trimmed, strings.TrimSpace(line)...), '\n')
	}
	return trimmed, nil
}
