apiVersion: v2
name: faro
description: A replacement for Apache Spark's External Shuffle Service, on every executor node
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.21.0-0"
