# A virtual address for the API servers: keepalived holds it, and haproxy answers on its port 8443. Set the two
# variables and the three servers. They share a pod, so that the address has left a node before its haproxy stops.
apiVersion: v1
kind: ConfigMap
metadata:
  name: keepalived
  namespace: kube-system
data:
  keepalived.conf: |
    global_defs {
      enable_script_security
      script_user root
    }
    # A node whose haproxy fails gives the address up.
    vrrp_script haproxy {
      script "/bin/sh -c 'wget -q -O /dev/null http://127.0.0.1:8404/healthz'"
      interval 2
      fall 2
    }
    vrrp_instance api {
      interface ${{ vars.INTERFACE }}
      virtual_router_id 51
      # A node that comes back leaves the address where it is.
      state BACKUP
      nopreempt
      virtual_ipaddress {
        ${{ vars.ADDRESS }}
      }
      track_script {
        haproxy
      }
    }
  haproxy.cfg: |
    defaults
      timeout connect 2s
      timeout client 1h
      timeout server 1h

    frontend api
      mode tcp
      bind :8443
      default_backend api

    frontend health
      mode http
      bind 127.0.0.1:8404
      monitor-uri /healthz
      monitor fail if { nbsrv(api) lt 1 }

    backend api
      mode tcp
      option httpchk GET /readyz
      default-server check check-ssl verify none inter 1s
      server node-1 192.0.2.11:6443
      server node-2 192.0.2.12:6443
      server node-3 192.0.2.13:6443
---
apiVersion: staticpod.dev/v1alpha1
kind: StaticPodSet
metadata:
  name: keepalived
spec:
  vars:
    ADDRESS: 192.0.2.10
    INTERFACE: eth0
  expand: [config]
  template:
    spec:
      hostNetwork: true
      priorityClassName: system-node-critical
      # keepalived would run on with a line that it cannot read, and nothing would show until it was needed.
      initContainers:
      - name: check
        image: osixia/keepalived:2.0.20
        command: [keepalived, --config-test, --use-file=/config/keepalived.conf]
        volumeMounts:
        - {name: config, mountPath: /config}
      containers:
      - name: keepalived
        image: osixia/keepalived:2.0.20
        command: [keepalived, --dont-fork, --log-console, --vrrp, --use-file=/config/keepalived.conf]
        # Any node may hold the address. If a revision breaks it, the last working holder's update fails and is undone.
        readinessProbe:
          tcpSocket: {host: "${{ vars.ADDRESS }}", port: 8443}
        securityContext:
          capabilities: {add: [NET_ADMIN, NET_RAW]}
        volumeMounts:
        - {name: config, mountPath: /config}
      - name: haproxy
        image: haproxy:2.8
        command: [haproxy, -db, -f, /config/haproxy.cfg]
        readinessProbe:
          httpGet: {host: 127.0.0.1, port: 8404, path: /healthz}
        lifecycle:
          preStop:
            sleep: {seconds: 3}
        volumeMounts:
        - {name: config, mountPath: /config}
      volumes:
      - name: config
        configMap: {name: keepalived}
