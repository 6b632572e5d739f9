# Turns on audit logging in kubeadm's API server. From then on, an edit of the policy is a rollout.
#
#   static-pod-operator adopt kube-apiserver | kubectl apply -f -
#   kubectl wait sps/kube-apiserver --for=jsonpath='{.status.stableRevision}'=1 --timeout=2m
#   kubectl apply -f policy.yaml
#   kubectl patch sps kube-apiserver --type=json --patch-file patch.yaml
- {op: add, path: /spec/template/spec/containers/0/command/-, value: --audit-policy-file=/etc/audit/policy.yaml}
- {op: add, path: /spec/template/spec/containers/0/command/-, value: --audit-log-path=/var/log/audit/audit.log}
- {op: add, path: /spec/template/spec/containers/0/command/-, value: --audit-log-maxsize=100}
- {op: add, path: /spec/template/spec/containers/0/command/-, value: --audit-log-maxbackup=3}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: audit-policy, mountPath: /etc/audit}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: audit-log, mountPath: /var/log/audit}
- op: add
  path: /spec/template/spec/volumes/-
  value: {name: audit-policy, configMap: {name: audit}}
- op: add
  path: /spec/template/spec/volumes/-
  value: {name: audit-log, hostPath: {path: /var/log/kubernetes/audit, type: DirectoryOrCreate}}
