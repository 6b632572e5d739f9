# A three-member etcd, bootstrapped from nothing. The image and the members are the test cluster's.
# It has no TLS; docs/sets.md shows how to probe an etcd that wants a client certificate.
apiVersion: staticpod.dev/v1alpha1
kind: StaticPodSet
metadata:
  name: etcd
spec:
  template:
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      containers:
      - name: etcd
        image: localhost/etcd:dev
        command:
        - etcd
        - --name=${{ node.name }}
        - --data-dir=/var/lib/etcd
        - --initial-cluster=node-1=http://10.200.0.11:2380,node-2=http://10.200.0.12:2380,node-3=http://10.200.0.13:2380
        - --initial-advertise-peer-urls=http://${{ node.ip }}:2380
        - --listen-peer-urls=http://${{ node.ip }}:2380
        - --advertise-client-urls=http://${{ node.ip }}:2379
        - --listen-client-urls=http://${{ node.ip }}:2379
        - --listen-metrics-urls=http://127.0.0.1:2381
        - --snapshot-count=10000
        readinessProbe:
          httpGet: {host: 127.0.0.1, port: 2381, path: /health}
          periodSeconds: 1
          timeoutSeconds: 5
        volumeMounts:
        - {name: data, mountPath: /var/lib/etcd}
      volumes:
      - name: data
        hostPath: {path: /var/lib/etcd, type: DirectoryOrCreate}
  rollout:
    minReadySeconds: 2
