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
	// placeMask covers every place in a word whose bytes all take the longest escape, \u0000.
	placeMask = 63
	// wordRoom holds a word that is written at any of those places.
	wordRoom = placeMask + wordSize
)

// appendString appends text as a JSON string, and replaces what is not UTF-8. Quoting is
// most of what a large value costs, so it goes a word at a time where the library goes by bytes.
func appendString(dst, text []byte) []byte {
	dst = append(slices.Grow(dst, len(text)+len(text)/8), '"')
	if utf8.Valid(text) {
		dst, text = appendWords(dst, text)
	}
	return append(appendUnquoted(dst, text), '"')
}

// appendUnquoted leaves any text to the library.
func appendUnquoted(dst, text []byte) []byte {
	start := len(dst)
	dst, _ = jsontext.AppendQuote(dst, text) // it reports invalid UTF-8, having replaced it
	return append(dst[:start], dst[start+1:len(dst)-1]...)
}

// appendWords escapes all but the last few characters of text, and returns those.
func appendWords(dst, text []byte) (_, rest []byte) {
	out, end := dst[:cap(dst)], len(dst)
	for ; len(text) >= wordSize; text = text[wordSize:] {
		if len(out)-end < wordRoom {
			out = slices.Grow(out[:end], wordRoom)
			out = out[:cap(out)]
		}
		room := (*[wordRoom]byte)(out[end:])
		word := binary.LittleEndian.Uint64(text)
		binary.LittleEndian.PutUint64(room[:], word)
		// Each escape moves the bytes behind it along, so they are written again.
		// The masks change no value. They spare the compiler its checks of bounds.
		added := 0
		for marks := needEscape(word); marks != 0; marks &= marks - 1 {
			i := bits.TrailingZeros64(marks) / 8 & (wordSize - 1)
			fromHere := word >> (8 * i)
			e := &escapes[byte(fromHere)&0x7f]
			binary.LittleEndian.PutUint64(room[(i+added)&placeMask:], e.text)
			added += e.added
			binary.LittleEndian.PutUint64(room[(i+added+1)&placeMask:], fromHere>>8)
		}
		end += wordSize + added
	}
	// The last word may have ended within a character.
	for len(text) > 0 && !utf8.RuneStart(text[0]) {
		out = append(out[:end], text[0])
		end++
		text = text[1:]
	}
	return out[:end], text
}

// needEscape sets the top bit of each byte in word that is a control character, a quote or a backslash.
// Each sum carries into the top bit of a byte's lower seven unless that byte is of its kind.
func needEscape(word uint64) uint64 {
	const lowBits, topBits = 0x7f * eachByte, 0x80 * eachByte
	low := word & lowBits
	notControl := low + (0x80-' ')*eachByte
	notQuote := (low ^ '"'*eachByte) + lowBits
	notBackslash := (low ^ '\\'*eachByte) + lowBits
	return topBits &^ (word | notControl&notQuote&notBackslash)
}

// escape is how JSON writes a character, as a word, and how many bytes longer that is than the character.
type escape struct {
	text  uint64
	added int
}

// escapes has the library's form of each ASCII character.
var escapes = func() (all [utf8.RuneSelf]escape) {
	for c := range all {
		var word [wordSize]byte
		length := copy(word[:], appendUnquoted(nil, []byte{byte(c)}))
		all[c] = escape{binary.LittleEndian.Uint64(word[:]), length - 1}
	}
	return all
}()
