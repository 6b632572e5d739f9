apiVersion: v1
kind: ConfigMap
metadata:
  name: audit
  namespace: kube-system
data:
  policy.yaml: |
    apiVersion: audit.k8s.io/v1
    kind: Policy
    rules:
    - level: Metadata
      verbs: [create, delete]
