package postgres

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	wordSize = 8
	// eachByte times a byte is a word that has it in every place.
	eachByte = 0x0101010101010101
	// stretch is how much text is quoted between two looks at the room that is left.
	stretch = 4 << 10
)

// appendString appends text as a JSON string, and replaces what is not UTF-8. Quoting is
// most of what a large value costs, so it goes a word at a time where the library goes by bytes.
func appendString(dst, text []byte) []byte {
	dst = append(slices.Grow(dst, len(text)+len(text)/8), '"')
	for len(text) >= wordSize {
		var read int
		dst, read = appendCommon(dst, text[:min(len(text), stretch)])
		if read == 0 {
			_, read = utf8.DecodeRune(text)
			dst = appendUnquoted(dst, text[:read])
		}
		text = text[read:]
	}
	return append(appendUnquoted(dst, text), '"')
}

// appendUnquoted leaves any text to the library.
func appendUnquoted(dst, text []byte) []byte {
	start := len(dst)
	dst, _ = jsontext.AppendQuote(dst, text) // it reports invalid UTF-8, having replaced it
	return append(dst[:start], dst[start+1:len(dst)-1]...)
}

// appendCommon stops before the last few bytes of text, and at a rare control character or invalid UTF-8.
func appendCommon(dst, text []byte) (_ []byte, read int) {
	written := len(dst)
	dst = slices.Grow(dst, 2*len(text))
	out := dst[:cap(dst)]
	for read+wordSize <= len(text) {
		word := binary.LittleEndian.Uint64(text[read:])
		binary.LittleEndian.PutUint64(out[written:], word)
		marks := special(word)
		if marks == 0 {
			read += wordSize
			written += wordSize
			continue
		}
		plain := bits.TrailingZeros64(marks) / 8
		read += plain
		written += plain

		if letter := escapeLetter(text[read]); letter != 0 {
			out[written], out[written+1] = '\\', letter
			read++
			written += 2
			continue
		}
		_, size := utf8.DecodeRune(text[read:])
		if size == 1 {
			break
		}
		for range size {
			out[written] = text[read]
			read++
			written++
		}
	}
	return out[:written], read
}

// special sets the top bit of the first byte in word that is a control character, a quote, a backslash
// or not ASCII. Subtracting from a byte that is too small sets that bit, and may set those of later bytes.
func special(word uint64) uint64 {
	control := word - ' '*eachByte
	quote := (word ^ '"'*eachByte) - eachByte
	backslash := (word ^ '\\'*eachByte) - eachByte
	return (word | control | quote | backslash) & (0x80 * eachByte)
}

// escapeLetter is what follows the backslash for the common characters that need one, and 0 for any other.
func escapeLetter(c byte) byte {
	switch c {
	case '"', '\\':
		return c
	case '\n':
		return 'n'
	case '\r':
		return 'r'
	case '\t':
		return 't'
	}
	return 0
}
