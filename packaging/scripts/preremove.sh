#!/bin/sh
# rpm says 0, and dpkg says remove, unless this is an upgrade.
case "$1" in
0 | remove)
	systemctl --no-reload disable stream-replicator.service >/dev/null 2>&1
	systemctl stop stream-replicator.service >/dev/null 2>&1
	;;
esac
exit 0
