# A stand-in for Choria Stream Replicator's package, with its name, paths and owners.
# It restarts the service in both of the places where a package may.
Name: stream-replicator
Version: 0.99.0.20251031
Release: 1.el
Summary: Stand-in for the package that sr upgrades
License: Apache-2.0
AutoReqProv: no

%description
Used by tests only.

%install
cd %{buildroot}
mkdir -p usr/sbin usr/lib/systemd/system etc/stream-replicator etc/logrotate.d var/lib/stream-replicator var/log
echo 'the old program' >usr/sbin/stream-replicator
echo 'the old unit' >usr/lib/systemd/system/stream-replicator.service
echo 'the old rotation' >etc/logrotate.d/stream-replicator
echo 'name: unedited' >etc/stream-replicator/sr.yaml
: >var/log/stream-replicator.log

%post
systemctl daemon-reload
systemctl try-restart stream-replicator || true

%preun
[ "$1" -gt 0 ] || systemctl stop stream-replicator

%postun
[ "$1" -eq 0 ] || systemctl try-restart stream-replicator || true

%files
%attr(755, root, root) /usr/sbin/stream-replicator
/usr/lib/systemd/system/stream-replicator.service
/etc/logrotate.d/stream-replicator
%attr(640, root, nobody) %config(noreplace) /etc/stream-replicator/sr.yaml
%attr(740, nobody, nobody) %dir /var/lib/stream-replicator
%attr(640, nobody, nobody) /var/log/stream-replicator.log
