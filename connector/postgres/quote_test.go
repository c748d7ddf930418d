package postgres

import (
	"bytes"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"
)

func TestQuotingAgreesWithTheLibrary(t *testing.T) {
	pieces := rapid.OneOf(
		rapid.SampledFrom([]string{`"`, `\`, "\n", "\r", "\t", "\x00", "\x1f", " ", "!", "#", "]", "\x7f", "é", "€", "😀", "\ufffd", "\xff", "\xe2\x82", "plain text"}),
		rapid.String(),
		rapid.Map(rapid.IntRange(1, 40), func(n int) string { return strings.Repeat("\x01", n) }),
	)
	rapid.Check(t, func(t *rapid.T) {
		text := []byte(strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), ""))
		want, _ := jsontext.AppendQuote([]byte("before"), text)
		if got := appendString([]byte("before"), text); !bytes.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func BenchmarkQuote(b *testing.B) {
	for name, piece := range map[string]string{"plain": "plain text ", "JSON": `{"é": "0123456789abcdef0123456789abcdef"}, `, "Japanese": "日本語のテキスト"} {
		text := []byte(strings.Repeat(piece, 100_000/len(piece)))
		for with, quote := range map[string]func(dst, text []byte) []byte{"words": appendString, "library": appendUnquoted} {
			b.Run(name+"/"+with, func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				var out []byte
				for b.Loop() {
					out = quote(out[:0], text)
				}
			})
		}
	}
}
