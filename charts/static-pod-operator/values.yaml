# The defaults give what `kubectl apply -k manifests` gives. values.schema.json refuses a key that it does not list.

# Node-side pods run this image too.
image:
  repository: localhost/static-pod-operator
  tag: dev
  # sha256:…, used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# Such as [{name: registry}]. Each must be in the release's namespace and in every one of operandNamespaces.
imagePullSecrets: []

# The namespaces that may hold static pods. They must exist. The operator can read their Secrets.
operandNamespaces: [kube-system]

# One leads, and the others stand by.
replicas: 2

resources:
  requests: {cpu: 10m, memory: 32Mi}

# json or text.
logFormat: json

priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
- {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
- {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
podAnnotations: {}

crds:
  # Install and upgrade the definitions. Turning this off for a release that has them deletes them, unless `keep` was on.
  install: true
  # Leave the definitions on uninstall. The sets then stay too, with their guards and disruption budgets.
  keep: false

# Adds what manifests/machines adds: the deletion gate and ControlPlaneSet. Read docs/machines.md before turning it off.
machines:
  enabled: false

# Gives what overlays/openshift gives.
openshift:
  enabled: false

# The first two need the Prometheus Operator. `labels` are for what your Prometheus or Grafana selects by.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
