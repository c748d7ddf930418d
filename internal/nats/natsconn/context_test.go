package natsconn

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// contextFolder gives the test a folder of contexts of its own.
func contextFolder(t *testing.T) string {
	root := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", root)
	folder := filepath.Join(root, "nats", "context")
	natstest.Must(t, os.MkdirAll(folder, 0o700))
	return folder
}

func TestAContextsPasswordIsReadAtEachAttempt(t *testing.T) {
	url := startServer(t, func(o *server.Options) { o.Username, o.Password = "u", "hunter/2 @" }).ClientURL()
	file := filepath.Join(contextFolder(t), "east.json")
	save := func(password string) {
		replace(t, file, []byte(`{"url": "`+url+`", "user": "u", "password": "`+password+`"}`))
	}
	e := at("context://east")

	save("env://SR_TEST_PASSWORD")
	refused(t, e, connector.ErrLogin, "SR_TEST_PASSWORD is not set")
	save("hunter3")
	refused(t, e, connector.ErrLogin, "Authorization")
	var log journal
	nc := lasting(t, t.Context(), e, log.logger())
	log.await(t, "context://east")

	save("hunter/2 @")
	natstest.Eventually(t, natstest.Patience, "a connection", nc.IsConnected)
	if inbox := accepted(t, at("context://east?inbox_prefix=mine")).Inbox(); !strings.HasPrefix(inbox, "mine.") {
		t.Errorf("the inbox is %s", inbox)
	}
}
