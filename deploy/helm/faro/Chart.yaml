apiVersion: v2
name: faro
description: A replacement for Apache Spark's External Shuffle Service, on every executor node
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.22.0-0"
