package checkpoint

import "testing"

func FuzzParse(f *testing.F) {
	f.Add(`{"v":1,"owner":{"site":"EAST","kind":"nats"},"source":"abcdefg","first":1,"floor":9,"last":{"seq":9,"ms":5,"part":1},"destinations":{"docs":"x"},` +
		`"anchor":{"target":"t","after":4,"copied":{"seq":9},"cover":"a.>","round":2,"refill":{"through":3,"kept":1}}}`)
	f.Add(`{"v":2,"first":"later"}`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(c.String()); err != nil || again.String() != c.String() {
			t.Errorf("%s became %s: %v", c, again, err)
		}
	})
}
