#!/bin/sh
# The last step of an install or upgrade: rpm's posttrans, and dpkg's postinst.
# A running service is restarted only if the new program accepts its configuration.
case "${1:-}" in abort-*) exit 0 ;; esac

unit=stream-replicator.service
config=/etc/stream-replicator/sr.yaml
environment=/etc/stream-replicator/environment
log=/var/log/stream-replicator.log

rm -f "/run/systemd/system/$unit.d/upgrading.conf"
systemctl daemon-reload >/dev/null 2>&1

# A drop-in may have chosen another user.
user=$(systemctl show --property User "$unit" 2>/dev/null)
user=${user#User=}
user=${user:-nobody}
group=$(id -g "$user")

if [ ! -e "$log" ]; then
	(umask 027 && : >"$log") && chown "$user:$group" "$log"
fi

# It holds passwords. If the service read it as everybody did, it now does so through its group.
if [ -n "$(find -L "$config" -perm -004 2>/dev/null)" ]; then
	chgrp "$group" "$config" && chmod g+r,o-rwx "$config" &&
		echo "stream-replicator: $config was readable by everybody; now only its owner and the group of $user can read it"
fi

# check runs as the service would. Its variables are not sourced, since systemd would not expand them.
check() (
	runuser=$(command -v runuser)
	if [ -r "$environment" ]; then
		while IFS='= ' read -r name value || [ -n "$name" ]; do
			case $name in '' | [0-9]* | *[!A-Za-z0-9_]*) continue ;; esac
			case $value in \"*\" | \'*\') value=${value#?} value=${value%?} ;; esac
			export "$name=$value"
		done <"$environment"
	fi
	cd / && ${runuser:+"$runuser" -u "$user" --} /usr/bin/sr check --offline --config "$config"
)

if report=$(check 2>&1); then
	# These name the flows that now behave differently.
	printf '%s\n' "$report" | sed -n 's/^WARN */stream-replicator: /p'
	systemctl try-restart "$unit" >/dev/null 2>&1
else
	cat >&2 <<-END
		stream-replicator: the service was not restarted, because sr check --offline failed:
		$report
		A running service goes on with the previous program, but could not start again.
		Mend $config, then run: systemctl restart stream-replicator
	END
fi
exit 0
