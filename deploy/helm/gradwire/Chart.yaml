apiVersion: v2
name: gradwire
description: Likelihood and gradient servers for particle physics
type: application
version: 0.1.0
appVersion: 0.1.0
# For gRPC probes.
kubeVersion: ">=1.27.0-0"
