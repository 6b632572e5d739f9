apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: static-pod-operator-machines
rules:
- {apiGroups: [staticpod.dev], resources: [controlplanesets], verbs: [list, watch]}
- {apiGroups: [staticpod.dev], resources: [controlplanesets/status], verbs: [patch]}
- {apiGroups: [machine.openshift.io], resources: [machines], verbs: [get, list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: static-pod-operator-machines
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: static-pod-operator-machines}
subjects:
- {kind: ServiceAccount, name: static-pod-operator, namespace: static-pod-operator}
