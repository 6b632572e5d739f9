apiServer:
  certSANs:
  - "127.0.0.1"
  extraArgs:
  - name: shutdown-watch-termination-grace-period
    value: 1s
  - name: request-timeout
    value: 10s
  - name: audit-log-path
    value: /var/log/audit/audit.log
  - name: audit-policy-file
    value: /etc/audit/policy.yaml
  - name: encryption-provider-config
    value: /etc/keys/config.yaml
  extraEnvs:
  - name: .staticpod.receipt
    value: "{\"args\":{\"audit-log-path\":[\"/var/log/audit/audit.log\"],\"audit-policy-file\":[\"/etc/audit/policy.yaml\"],\"encryption-provider-config\":[\"/etc/keys/config.yaml\"]},\"gate\":true,\"mounts\":[\"/etc/audit\",\"/etc/keys\",\"/var/log/audit\"],\"seen\":\"18f7538811badad3\"}"
  extraVolumes:
  - hostPath: /etc/kubernetes/static-pod-resources/kube-apiserver/99ec0658c76373de/volumes/overlay-etc-audit
    mountPath: /etc/audit
    name: overlay-etc-audit
    pathType: Directory
    readOnly: true
  - hostPath: /etc/kubernetes/static-pod-resources/kube-apiserver/99ec0658c76373de/volumes/overlay-etc-keys
    mountPath: /etc/keys
    name: overlay-etc-keys
    pathType: Directory
    readOnly: true
  - hostPath: /var/log/kubernetes/audit
    mountPath: /var/log/audit
    name: overlay-var-log-audit
apiVersion: kubeadm.k8s.io/v1beta4
caCertificateValidityPeriod: 87600h0m0s
certificateValidityPeriod: 8760h0m0s
certificatesDir: /etc/kubernetes/pki
clusterName: kubernetes
controlPlaneEndpoint: 10.96.0.1:443
controllerManager:
  extraArgs:
  - name: flex-volume-plugin-dir
    value: /var/lib/kubelet/volume-plugins
dns:
  disabled: true
encryptionAlgorithm: ECDSA-P256
etcd:
  local:
    dataDir: /var/lib/etcd
    extraArgs:
    - name: heartbeat-interval
      value: "250"
    - name: election-timeout
      value: "2500"
    - name: quota-backend-bytes
      value: "4294967296"
    extraEnvs:
    - name: .staticpod.receipt
      value: "{\"args\":{\"quota-backend-bytes\":[\"4294967296\"]},\"seen\":\"7818ee6e8d958ffd\"}"
    imageTag: 3.5.16-0
featureGates:
  ControlPlaneKubeletLocalMode: false
imageRepository: localhost
kind: ClusterConfiguration
kubernetesVersion: v1.33.4
networking:
  dnsDomain: cluster.local
  serviceSubnet: 10.96.0.0/24
proxy:
  disabled: true
scheduler:
  extraArgs:
  - name: bind-address
    value: "0.0.0.0"
  - name: tls-cipher-suites
    value: $(.staticpod.value.tls-cipher-suites.000)
  - name: tls-cipher-suites
    value: $(.staticpod.value.tls-cipher-suites.001)
  extraEnvs:
  - name: .staticpod.value.tls-cipher-suites.000
    value: TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
  - name: .staticpod.value.tls-cipher-suites.001
    value: TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
  - name: "ON"
    value: $(.staticpod.node-name)
  - name: .staticpod.node-name
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
  - name: .staticpod.receipt
    value: "{\"args\":{\"bind-address\":[\"0.0.0.0\"],\"tls-cipher-suites\":[\"$(.staticpod.value.tls-cipher-suites.000)\",\"$(.staticpod.value.tls-cipher-suites.001)\"]},\"env\":[\".staticpod.node-name\",\".staticpod.value.tls-cipher-suites.000\",\".staticpod.value.tls-cipher-suites.001\",\"ON\"],\"seen\":\"7f2f85b1c9a7ccb7\",\"stockFlags\":{\"bind-address\":[\"127.0.0.1\"]}}"
