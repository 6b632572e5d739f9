apiVersion: v2
name: static-pod-operator
description: Rolls Kubernetes static pods out node by node, behind health gates, with fallback on the node
type: application
# Both follow Cargo.toml.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [operator, static-pod, control-plane]
