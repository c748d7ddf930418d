apiVersion: v2
name: sr
description: A replicator for NATS JetStream, as a fleet of elected pods
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
