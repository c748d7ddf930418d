//go:build integration

package monitor

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

var screenshots = flag.String("screenshots", "", "a folder to save pictures of the page in")

// browser is a tab of Chromium, driven through its DevTools protocol on a pair of pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	events   *os.File
	reader   *bufio.Reader
	lastID   int
	session  string
}

type params map[string]any

func newBrowser(t *testing.T) *browser {
	chromium, err := exec.LookPath("chromium")
	natstest.Must(t, err)
	theirIn, commands, err := os.Pipe()
	natstest.Must(t, err)
	events, theirOut, err := os.Pipe()
	natstest.Must(t, err)
	profile, err := os.MkdirTemp("", "sr-chromium")
	natstest.Must(t, err)
	cmd := natstest.Command(chromium,
		"--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--disable-background-networking", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+profile, "--remote-debugging-pipe")
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	natstest.Must(t, cmd.Start())
	theirIn.Close()
	theirOut.Close()
	t.Cleanup(func() {
		commands.Close() // which ends it
		defer time.AfterFunc(natstest.Patience, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		events.Close()
		_ = os.RemoveAll(profile) // its helpers may still be writing there
	})

	b := &browser{t: t, commands: commands, events: events, reader: bufio.NewReader(events)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", params{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", params{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	return b
}

// try sends a command, and decodes its result. Each message ends with a zero byte.
func (b *browser) try(method string, with params, result any) error {
	b.t.Helper()
	b.lastID++
	command := params{"id": b.lastID, "method": method, "params": with}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	natstest.Must(b.t, err)
	_, err = b.commands.Write(append(text, 0))
	natstest.Must(b.t, err)
	natstest.Must(b.t, b.events.SetReadDeadline(time.Now().Add(2*time.Minute)))
	for {
		text, err := b.reader.ReadBytes(0)
		natstest.Must(b.t, err)
		var reply struct {
			ID            int
			Result, Error json.RawMessage
		}
		natstest.Must(b.t, json.Unmarshal(text[:len(text)-1], &reply))
		switch {
		case reply.ID != b.lastID:
		case reply.Error != nil:
			return fmt.Errorf("%s: %s", method, reply.Error)
		default:
			return json.Unmarshal(reply.Result, result)
		}
	}
}

func (b *browser) call(method string, with params, result any) {
	b.t.Helper()
	natstest.Must(b.t, b.try(method, with, result))
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, &struct{}{})
}

func (b *browser) open(url string) { b.call("Page.navigate", params{"url": url}, &struct{}{}) }

// scriptHelpers are what the tests' scripts may use.
const scriptHelpers = `
	const all = query => [...document.querySelectorAll(query)];
	const one = query => document.querySelector(query);
	const box = query => one(query).getBoundingClientRect();
	const texts = query => all(query).map(e => e.innerText).join('|');
	const inView = query => {
		const {left, top, width, height} = box(query);
		return one(query).contains(document.elementFromPoint(left + width / 2, top + height / 2));
	};`

// eval gives the value of a JavaScript expression, as text.
func (b *browser) eval(expression string) (string, error) {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value, Description string }
		ExceptionDetails json.RawMessage
	}
	err := b.try("Runtime.evaluate", params{"expression": fmt.Sprintf("{%s; String((%s))}", scriptHelpers, expression)}, &reply)
	if reply.ExceptionDetails != nil {
		err = fmt.Errorf("%s", reply.Result.Description)
	}
	return reply.Result.Value, err
}

func (b *browser) do(expression string) {
	b.t.Helper()
	_, err := b.eval(expression)
	natstest.Must(b.t, err)
}

func (b *browser) await(expression string, holds func(value string) bool) {
	b.t.Helper()
	natstest.Retry(b.t, expression, func(context.Context) error {
		b.t.Helper()
		value, err := b.eval(expression)
		if err == nil && !holds(value) {
			err = fmt.Errorf("it is %.500q", value)
		}
		return err
	})
}

// holds waits until each expression is true.
func (b *browser) holds(expressions ...string) {
	b.t.Helper()
	for _, expression := range expressions {
		b.await(expression, func(value string) bool { return value == "true" })
	}
}

// shows waits until the texts of the elements that match, joined by |, start with want.
func (b *browser) shows(query, want string) {
	b.t.Helper()
	b.await(fmt.Sprintf("texts(%q) /* want %q */", query, want), func(value string) bool { return strings.HasPrefix(value, want) })
}

// filter replaces the filter's text, as typing does.
func (b *browser) filter(text string) {
	b.do("one('#filter').focus(), one('#filter').select()")
	b.call("Input.insertText", params{"text": text}, &struct{}{})
}

func (b *browser) photograph(name string) {
	if *screenshots != "" {
		var picture struct{ Data []byte }
		b.call("Page.captureScreenshot", params{}, &picture)
		natstest.Must(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture.Data, 0o600))
	}
}
