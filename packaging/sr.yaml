# /usr/share/doc/stream-replicator has config.yaml.example, and a manual with every setting.
# After a change: sr check --config /etc/stream-replicator/sr.yaml && systemctl reload stream-replicator
name: SITE
state_store: /var/lib/stream-replicator
logfile: /var/log/stream-replicator.log

streams:
  - stream: EXAMPLE
    source_url: nats://source.invalid:4222
    target_url: nats://target.invalid:4222
