# The one description of every package. build.sh sets the variables.
# The name, the paths and the user are Choria Stream Replicator's, so that this upgrades it in place.
name: stream-replicator
version: ${VERSION}
release: ${RELEASE}
arch: ${ARCH}
maintainer: ${MAINTAINER}
license: Apache-2.0
section: net
description: |-
  Replicator for NATS JetStream
  sr copies streams, KV buckets and object stores between independent
  NATS clusters, in order and exactly once.

contents:
  - {src: "${STAGE}/sr", dst: /usr/bin/sr, expand: true, file_info: {mode: 0755}}
  - {src: ../bin/sr, dst: /usr/sbin/stream-replicator, type: symlink}
  - {src: packaging/scripts/hangup.sh, dst: /usr/libexec/stream-replicator/hangup, file_info: {mode: 0755}}
  - {dst: /usr/libexec/stream-replicator, type: dir}
  - {src: "${STAGE}/${SYSTEMD}.service", dst: /usr/lib/systemd/system/stream-replicator.service, expand: true}
  - {src: packaging/logrotate, dst: /etc/logrotate.d/stream-replicator, type: config|noreplace, file_info: {mode: 0644}}

  - {src: "${STAGE}/sr.1.gz", dst: /usr/share/man/man1/sr.1.gz, expand: true}
  - {src: sr.1.gz, dst: /usr/share/man/man1/stream-replicator.1.gz, type: symlink}
  - {src: "${STAGE}/share/completion/sr.bash", dst: /usr/share/bash-completion/completions/sr, expand: true}
  - {src: "${STAGE}/share/docs", dst: /usr/share/doc/stream-replicator/docs, type: tree, expand: true}
  - {src: "${STAGE}/share/config.yaml.example", dst: /usr/share/doc/stream-replicator/config.yaml.example, expand: true}
  - {dst: /usr/share/doc/stream-replicator, type: dir}
  - {src: "${STAGE}/share/monitoring", dst: /usr/share/stream-replicator/monitoring, type: tree, expand: true}
  - {dst: /usr/share/stream-replicator, type: dir}

  - {dst: /etc/stream-replicator, type: dir}
  - {src: packaging/environment, dst: /etc/stream-replicator/environment, type: config|noreplace, file_info: {mode: 0600}}

  # The group of the user nobody, and the places for a licence and for zsh, differ between the two families.
  - {packager: rpm, src: packaging/sr.yaml, dst: /etc/stream-replicator/sr.yaml, type: config|noreplace, file_info: {mode: 0640, group: nobody}}
  - {packager: deb, src: packaging/sr.yaml, dst: /etc/stream-replicator/sr.yaml, type: config|noreplace, file_info: {mode: 0640, group: nogroup}}
  - {packager: rpm, dst: /var/lib/stream-replicator, type: dir, file_info: {mode: 0700, owner: nobody, group: nobody}}
  - {packager: deb, dst: /var/lib/stream-replicator, type: dir, file_info: {mode: 0700, owner: nobody, group: nogroup}}
  - {packager: rpm, src: "${STAGE}/share/LICENSE", dst: /usr/share/doc/stream-replicator/LICENSE, type: license, expand: true}
  - {packager: deb, src: "${STAGE}/share/LICENSE", dst: /usr/share/doc/stream-replicator/copyright, expand: true}
  - {packager: rpm, src: "${STAGE}/share/completion/_sr", dst: /usr/share/zsh/site-functions/_sr, expand: true}
  - {packager: deb, src: "${STAGE}/share/completion/_sr", dst: /usr/share/zsh/vendor-completions/_sr, expand: true}

  # The old package owns the log. Unless this one does too, rpm deletes it at the upgrade.
  - {packager: rpm, dst: /var/log/stream-replicator.log, type: ghost, file_info: {mode: 0640, owner: nobody, group: nobody}}

scripts:
  preremove: packaging/scripts/preremove.sh
  postremove: packaging/scripts/postremove.sh

overrides:
  rpm:
    scripts:
      postinstall: packaging/scripts/rpm-post.sh
  deb:
    scripts:
      postinstall: packaging/scripts/configure.sh

rpm:
  # el7's rpm cannot read zstd.
  compression: gzip
  buildhost: localhost
  scripts:
    posttrans: packaging/scripts/configure.sh
