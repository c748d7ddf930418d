package checkpoint

import (
	"strings"
	"testing"
)

// Every later release must read this text as this checkpoint.
func TestVersion1AsTheFirstReleaseWroteIt(t *testing.T) {
	const text = `{"v":1,"source":"AAAAAAA","epoch":"E","first":2,"floor":9,"last":{"seq":8,"ms":1000},"guessed":true,` +
		`"anchor":{"target":"BBBBBBB","after":5,"copied":{"seq":10,"ms":1001,"part":1},"source":"CCCCCCC","cover":"a.*","batch":"DDDDDDD","subject":"a.b"}}`
	want := Checkpoint{
		Version: 1, Source: "AAAAAAA", Epoch: "E", First: 2, Floor: 9, Last: Point{Seq: 8, Millis: 1000}, Guessed: true,
		Confirmed: Confirmation{Target: "BBBBBBB", After: 5, Copied: Point{10, 1001, 1}, Source: "CCCCCCC", Cover: "a.*", Batch: "DDDDDDD", Subject: "a.b"},
	}
	got, err := Parse(text)
	if err != nil || got != want {
		t.Fatalf("read %+v, %v", got, err)
	}
	if want.String() != text {
		t.Errorf("wrote %s", want)
	}
}

func TestCheckpointThatCannotBeTrustedIsRefused(t *testing.T) {
	for text, want := range map[string]string{`{"v":2}`: "upgrade sr", `{"v":1,"floor":"x"}`: "damaged", `{"v":1}`: "damaged"} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}
