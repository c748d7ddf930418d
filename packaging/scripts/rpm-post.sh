#!/bin/sh
# $1 is 1 at a first install, and more at an upgrade.
if [ "$1" -eq 1 ]; then
	systemctl --no-reload preset stream-replicator.service >/dev/null 2>&1
elif [ -d /run/systemd/system ]; then
	# The outgoing package's scriptlets run after this one, and may restart the service
	# unchecked. systemd refuses that until the last scriptlet takes this file away.
	mkdir -p /run/systemd/system/stream-replicator.service.d
	printf '[Unit]\nRefuseManualStop=yes\n' >/run/systemd/system/stream-replicator.service.d/upgrading.conf
	systemctl daemon-reload >/dev/null 2>&1
fi
exit 0
