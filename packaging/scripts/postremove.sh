#!/bin/sh
# Sampling state is kept, even by a purge.
case "$1" in
0 | remove) systemctl daemon-reload >/dev/null 2>&1 ;;
purge) rm -f /var/log/stream-replicator.log /var/log/stream-replicator.log[.-]* ;;
esac
exit 0
