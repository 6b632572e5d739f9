# kube-vip in ARP mode, holding a virtual address for the API servers. Set the three variables.
# If kube-vip already runs, start from `static-pod-operator adopt kube-vip` instead, and add the probe.
apiVersion: staticpod.dev/v1alpha1
kind: StaticPodSet
metadata:
  name: kube-vip
spec:
  vars:
    ADDRESS: 192.0.2.10
    INTERFACE: eth0
  overrides:
  - nodes: [node-3]
    vars: {INTERFACE: ens192}
  template:
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      hostAliases:
      - {ip: 127.0.0.1, hostnames: [kubernetes]}
      containers:
      - name: kube-vip
        image: ghcr.io/kube-vip/kube-vip:v0.6.4
        imagePullPolicy: IfNotPresent
        args: [manager]
        env:
        - {name: address, value: "${{ vars.ADDRESS }}"}
        - {name: port, value: "6443"}
        - {name: vip_interface, value: "${{ vars.INTERFACE }}"}
        - {name: vip_arp, value: "true"}
        - {name: vip_leaderelection, value: "true"}
        - {name: cp_enable, value: "true"}
        - {name: cp_namespace, value: kube-system}
        # Any node may hold the address. If a revision breaks it, the last working holder's update fails and is undone.
        readinessProbe:
          tcpSocket: {host: "${{ vars.ADDRESS }}", port: 6443}
        securityContext:
          capabilities: {add: [NET_ADMIN, NET_RAW]}
        volumeMounts:
        - {name: kubeconfig, mountPath: /etc/kubernetes/admin.conf, readOnly: true}
      volumes:
      - name: kubeconfig
        hostPath: {path: /etc/kubernetes/admin.conf, type: File}
  rollout:
    # Longer than an election, so that a new holder has had its chance to fail.
    minReadySeconds: 20
