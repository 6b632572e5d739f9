# Audit logging and encryption at rest for kubeadm's API servers. docs/kubeadm.md has the Secret `keys`.
apiVersion: staticpod.dev/v1alpha1
kind: StaticPodSet
metadata: {name: kube-apiserver}
spec:
  overlay:
    flags:
      audit-policy-file: /etc/audit/policy.yaml
      audit-log-path: /var/log/audit/audit.log
      encryption-provider-config: /etc/keys/config.yaml
    mounts:
      /etc/audit: {configMap: audit}
      /etc/keys: {secret: keys}
      /var/log/audit: {hostPath: /var/log/kubernetes/audit}
