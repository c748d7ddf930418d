package postgres

import (
	"encoding/binary"
	"encoding/json"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
)

// wire builds a pgoutput message: a rune is a byte, a string ends in NUL, and a row is its columns.
func wire(parts ...any) []byte {
	var out []byte
	for _, part := range parts {
		switch part := part.(type) {
		case rune:
			out = append(out, byte(part))
		case string:
			out = append(append(out, part...), 0)
		case []value:
			out = binary.BigEndian.AppendUint16(out, uint16(len(part)))
			for _, v := range part {
				if out = append(out, v.state); v.state == present {
					out = append(binary.BigEndian.AppendUint32(out, uint32(len(v.text))), v.text...)
				}
			}
		default:
			out, _ = binary.Append(out, binary.BigEndian, part)
		}
	}
	return out
}

const testOID = uint32(7)

func text(s string) value      { return value{present, []byte(s)} }
func begin(lsn uint64) []byte  { return wire('B', lsn, uint64(0), uint32(1)) }
func commit(lsn uint64) []byte { return wire('C', '\x00', lsn, lsn+8, uint64(0)) }
func insert(id int, name string) []byte {
	return wire('I', testOID, 'N', []value{text(strconv.Itoa(id)), text(name)})
}

func describe() []byte {
	return wire('R', testOID, "public", "t", 'd', uint16(2),
		'\x01', "id", uint32(pgtype.Int4OID), uint32(0), '\x00', "name", uint32(pgtype.TextOID), uint32(0))
}

func testDecoder(t interface{ Fatal(...any) }, messages ...[]byte) *decoder {
	env := connector.Env{Logger: slog.New(slog.DiscardHandler)}
	d := newDecoder(env, []table{{oid: testOID, wants: setOf(changeOperations()), schema: "public", name: "t", columns: []string{"id", "name"}, key: []string{"id"}}})
	d.moveTo(0)
	for _, message := range messages {
		if err := d.decode(message); err != nil {
			t.Fatal(err)
		}
	}
	return d
}

// However the messages are cut into batches, a position never passes a row that is yet to come.
func TestPositionsNeverRunAhead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := testDecoder(t, describe())
		var msgs []connector.Message
		feed := func(message []byte) {
			if err := d.decode(message); err != nil {
				t.Fatal(err)
			}
			if rapid.Bool().Draw(t, "take") {
				msgs = append(msgs, taken(d)...)
			}
		}
		var commits []pglogrepl.LSN
		var names []string
		lsn := uint64(1<<32 - 300)
		for _, rows := range rapid.SliceOfN(rapid.SliceOfN(rapid.String(), 0, 3), 1, 8).Draw(t, "transactions") {
			lsn += 100
			feed(begin(lsn))
			for _, name := range rows {
				feed(insert(len(names), name))
				names, commits = append(names, name), append(commits, pglogrepl.LSN(lsn))
			}
			feed(commit(lsn))
		}
		msgs = append(msgs, taken(d)...)

		var at pglogrepl.LSN
		ids := map[string]bool{}
		for _, m := range msgs {
			if m.Kind == connector.Fresh {
				row := len(ids)
				var event struct {
					Data struct{ Name string }
					Meta struct{ LSN string }
				}
				if err := json.Unmarshal(m.Data, &event); err != nil || event.Data.Name != names[row] || event.Meta.LSN != commits[row].String() {
					t.Fatalf("row %d is %s: %v", row, m.Data, err)
				}
				if at > commits[row] || ids[m.ID] || m.Key != strconv.Itoa(row) {
					t.Fatalf("row %d, %+v, came after position %s", row, m, at)
				}
				ids[m.ID] = true
			}
			at = progress{token: m.Position.Token}.lsn()
		}
		if len(ids) != len(names) || at != pglogrepl.LSN(lsn+8) {
			t.Fatalf("%d of %d rows, up to %s", len(ids), len(names), at)
		}
	})
}

func TestAMessageThatIsCutShortIsAnError(t *testing.T) {
	for _, message := range [][]byte{describe(), commit(1), insert(1, "a"), wire('T', uint32(1), '\x00', testOID)} {
		for size := range len(message) {
			if d := testDecoder(t, describe(), begin(1)); d.decode(message[:size]) == nil {
				t.Errorf("%q was accepted", message[:size])
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	row := []value{text("1"), {state: unchanged}}
	f.Add(describe(), insert(1, "é\"\x01\xff"))
	f.Add(wire('U', testOID, 'O', []value{text("2"), text("big")}, 'N', row), wire('D', testOID, 'K', row))
	f.Add(wire('T', uint32(1), '\x00', testOID), commit(1))
	f.Add(wire('Y', uint32(99), "", "bool"), begin(2))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		d := testDecoder(t, describe(), begin(1))
		if d.decode(first) != nil || d.decode(second) != nil {
			return
		}
		if i := slices.IndexFunc(d.out, func(m connector.Message) bool { return m.Kind == connector.Fresh && m.ID == "" }); i >= 0 {
			t.Fatalf("no ID: %+v", d.out[i])
		}
	})
}

func FuzzAppendString(f *testing.F) {
	f.Add([]byte("plain"))
	f.Add([]byte("\"\\\x00\x1f\x7f<é\u2028\xff"))
	f.Fuzz(func(t *testing.T, text []byte) {
		var got string
		if err := json.Unmarshal(appendString(nil, text), &got); err != nil || got != string([]rune(string(text))) {
			t.Fatalf("%q came back as %q, %v", text, got, err)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	for name, value := range map[string]string{
		"small": "a name of a usual length, such as an address has",
		"100KB": strings.Repeat(`{"é": "0123456789abcdef0123456789abcdef"}, `, 2300),
	} {
		b.Run(name, func(b *testing.B) {
			d := testDecoder(b, describe(), begin(1))
			message := insert(123456, value)
			b.ReportAllocs()
			for b.Loop() {
				if err := d.decode(message); err != nil || len(taken(d)) != 1 {
					b.Fatal(err)
				}
			}
		})
	}
}

// Whichever message the target ends with, the rest come, and nothing before it does.
func TestResumingAfterAnyChange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := [][]byte{describe()}
		for i, rows := range rapid.SliceOfN(rapid.IntRange(1, 4), 1, 6).Draw(t, "transactions") {
			lsn := uint64(100 * (i + 1))
			log = slices.Concat(log, [][]byte{begin(lsn)}, slices.Repeat([][]byte{insert(1, "a")}, rows), [][]byte{commit(lsn)})
		}
		read := func(from place) (ids []string) {
			d := testDecoder(t)
			d.resumeAfter(from, slot{confirmed: 1, end: 1000})
			for _, message := range log {
				if err := d.decode(message); err != nil {
					t.Fatal(err)
				}
			}
			for _, m := range taken(d) {
				if m.Kind == connector.Fresh {
					ids = append(ids, m.ID)
				}
			}
			return ids
		}
		all := read(place{})
		last := rapid.IntRange(0, len(all)-1).Draw(t, "last")
		for suffix, want := range map[string][]string{"": all[last+1:], "d": all[last:], "-2": all[last:]} {
			from, _ := placeAfter(all[last] + suffix)
			if got := read(from); !slices.Equal(got, want) {
				t.Fatalf("after %s came %v, want %v", all[last]+suffix, got, want)
			}
		}
	})
}

func FuzzPlaceAfter(f *testing.F) {
	for _, id := range []string{"16b3748-1v0a-12", "16b3748-0-1d", "r0a1b2c", "ffffffffffffffff-0-999999999999999999-1"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		if p, ok := placeAfter(id); ok != (p != place{}) || !strings.HasPrefix(id, p.idPrefix) {
			t.Fatalf("%q gave %+v, %t", id, p, ok)
		}
	})
}

func taken(d *decoder) []connector.Message {
	msgs, _ := d.take()
	return msgs
}
