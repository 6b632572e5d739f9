apiVersion: v1
kind: ServiceAccount
metadata:
  name: static-pod-operator
  namespace: static-pod-operator
---
# Cluster-wide: no Secrets and no Pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: static-pod-operator
rules:
- {apiGroups: [staticpod.dev], resources: [staticpodsets, revisioneddeployments], verbs: [list, watch]}
- {apiGroups: [staticpod.dev], resources: [staticpodsets/status, revisioneddeployments/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [config.openshift.io], resources: [clusteroperators], verbs: [list, watch, create]}
- {apiGroups: [config.openshift.io], resources: [clusteroperators/status], verbs: [patch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: static-pod-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: static-pod-operator}
subjects:
- {kind: ServiceAccount, name: static-pod-operator, namespace: static-pod-operator}
---
# Bound in each namespace that holds static pods or Deployments.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: static-pod-operator-operands
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: static-pod-operator
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: static-pod-operator-operands}
subjects:
- {kind: ServiceAccount, name: static-pod-operator, namespace: static-pod-operator}
---
# Keeps a set's flags through `kubeadm upgrade` and `kubeadm join`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: static-pod-operator-kubeadm
  namespace: kube-system
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: static-pod-operator-kubeadm
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: static-pod-operator-kubeadm}
subjects:
- {kind: ServiceAccount, name: static-pod-operator, namespace: static-pod-operator}
---
# Leader election, and reading its own image.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: static-pod-operator
  namespace: static-pod-operator
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [static-pod-operator], verbs: [get, update]}
- {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: static-pod-operator
  namespace: static-pod-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: static-pod-operator}
subjects:
- {kind: ServiceAccount, name: static-pod-operator, namespace: static-pod-operator}
---
# The events of a cluster-scoped object live in `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: static-pod-operator-events
  namespace: default
rules:
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: static-pod-operator-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: static-pod-operator-events}
subjects:
- {kind: ServiceAccount, name: static-pod-operator, namespace: static-pod-operator}
---
# Tells a dead peer from one behind a firewall.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: static-pod-operator-heartbeats
  namespace: kube-node-lease
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: static-pod-operator-heartbeats
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: static-pod-operator-heartbeats}
subjects:
- {kind: ServiceAccount, name: static-pod-operator, namespace: static-pod-operator}
