#!/bin/sh
# hangup [PID] makes the running service read its configuration again and reopen its log.
pid=${1:-$(systemctl show --property MainPID stream-replicator.service)}
pid=${pid#MainPID=}

# After an upgrade that did not restart it, the process may still be Choria
# Stream Replicator, which SIGHUP would end for good.
case $(readlink "/proc/$pid/exe") in
/usr/bin/sr*) kill -HUP "$pid" ;;
*)
	echo "stream-replicator.service is not running /usr/bin/sr; restart it instead" >&2
	exit 1
	;;
esac
