package jetstream

import "github.com/streamreplicator/sr/connector"

var (
	_ connector.Source     = (*Source)(nil)
	_ connector.Lagger     = (*Source)(nil)
	_ connector.Checker    = (*Source)(nil)
	_ connector.Reader     = (*reader)(nil)
	_ connector.Backlogger = (*reader)(nil)
	_ connector.Recaller   = (*reader)(nil)
	_ connector.Target     = (*Target)(nil)
	_ connector.Checker    = (*Target)(nil)
	_ connector.Writer     = (*writer)(nil)
	_ connector.Resumer    = (*writer)(nil)
	_ connector.Sizer      = (*writer)(nil)
	_ connector.Screener   = (*writer)(nil)
	_ connector.Finisher   = (*writer)(nil)
)
