//! `lint`'s rules for pods, against the API server's.

use std::process::Command;

use http::Method;
use serde_json::{Value, json};
use static_pod_operator::manifest::yaml::YamlDocument;

use crate::lab::{Lab, manifest};

/// One a line: whether it is valid, and then fields of the container. Those under `pod` go to the pod's spec.
const CASES: &str = "
+ volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /a/, subPath: a..b}]
- volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /a}]
- volumeMounts: [{name: v, mountPath: /a, subPath: a/../b}]
- volumeMounts: [{name: v, mountPath: /a, subPath: /b}]
- volumeMounts: [{name: v, mountPath: /a, subPath: b, subPathExpr: c}]
- volumeMounts: [{name: v, mountPath: /a, mountPropagation: Shared}]
- volumeMounts: [{name: v, mountPath: /a, mountPropagation: Bidirectional}]
+ volumeMounts: [{name: v, mountPath: /a, mountPropagation: Bidirectional}], securityContext: {privileged: true}
- securityContext: {privileged: true, allowPrivilegeEscalation: false}
- securityContext: {seccompProfile: {type: Default}}
+ ports: [{containerPort: 1, hostPort: 0}, {containerPort: 1, name: a-1}, {containerPort: 65535}]
- ports: [{containerPort: 1, name: a}, {containerPort: 2, name: a}]
- ports: [{containerPort: 1, name: a--b}]
- ports: [{containerPort: 1, name: sixteen-letters-}]
- ports: [{containerPort: 65536}]
- ports: [{name: a}]
- ports: [{containerPort: 1, protocol: tcp}]
- ports: [{containerPort: 1, hostPort: 9}, {containerPort: 2, hostPort: 9, protocol: TCP}]
+ ports: [{containerPort: 1, hostPort: 9}, {containerPort: 2, hostPort: 9, protocol: UDP}]
- ports: [{containerPort: 1, hostPort: 9}], pod: {hostNetwork: true}
- ports: [{containerPort: 1}, {containerPort: 1}], pod: {hostNetwork: true}
+ ports: [{containerPort: 1}], pod: {hostNetwork: true, initContainers: [{name: i, image: i, ports: [{containerPort: 1}]}]}
- livenessProbe: {periodSeconds: 1}
- livenessProbe: {tcpSocket: {port: 1}, exec: {command: [a]}}
- livenessProbe: {tcpSocket: {port: 1}, successThreshold: 2}
+ readinessProbe: {tcpSocket: {port: 1}, successThreshold: 2}, startupProbe: {grpc: {port: 1}, successThreshold: 0}
- readinessProbe: {tcpSocket: {port: 1}, periodSeconds: -1}
- readinessProbe: {tcpSocket: {port: '80'}}
- readinessProbe: {httpGet: {port: 0}}
- readinessProbe: {httpGet: {port: 1, scheme: https}}
- readinessProbe: {exec: {}}
- lifecycle: {preStop: {}}
+ lifecycle: {preStop: {sleep: {seconds: 1}}}
- pod: {initContainers: [{name: i, image: i, startupProbe: {tcpSocket: {port: 1}}}]}
+ pod: {initContainers: [{name: i, image: i, startupProbe: {tcpSocket: {port: 1}}, restartPolicy: Always}]}
+ resources: {requests: {cpu: 0.7, memory: 1G}, limits: {cpu: 700m, memory: 1Gi}}
- resources: {requests: {cpu: 701m}, limits: {cpu: 0.7}}
- resources: {requests: {memory: 1GB}}
- resources: {requests: {cpu: -1}}
- resources: {limits: {mem: 1Gi}}
- imagePullPolicy: always
- terminationMessagePolicy: Logs
- env: [{name: a, value: b, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
+ env: [{name: a, value: '', valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: a}]
- env: [{name: a, valueFrom: {}}]
- env: [{name: a=b}]
+ args: [null], pod: {volumes: [{name: v}], dnsPolicy: ''}
- pod: {volumes: [{name: v, emptyDir: {}, hostPath: {path: /a}}]}
- pod: {volumes: [{name: v, hostPath: {path: /a/../b}}]}
- pod: {volumes: [{name: v, hostPath: {path: /a, type: Dir}}]}
- pod: {volumes: [{name: v, hostPath: {}}]}
- pod: {volumes: [{name: v, emptyDir: {sizeLimit: big}}]}
- pod: {dnsPolicy: Host}
- pod: {dnsPolicy: None}
- pod: {hostPID: true, shareProcessNamespace: true}
- pod: {tolerations: [{operator: exists}]}
";

fn spec(fields: &str) -> Value {
    let mut container = YamlDocument::read("", format!("{{name: c, image: i, {fields}}}").as_bytes()).unwrap().value;
    let own = container.as_object_mut().unwrap().remove("pod");
    let mut spec = json!({"containers": [container], "volumes": [{"name": "v", "emptyDir": {}}]});
    json_patch::merge(&mut spec, &own.unwrap_or(json!({})));
    spec
}

#[test]
fn lint_and_the_api_server_accept_the_same_pods() {
    let Some(lab) = Lab::without_access() else { return };
    let file = tempfile::NamedTempFile::new().unwrap();
    for (sign, fields) in CASES.lines().filter_map(|line| line.split_once(' ')) {
        let mirror = json!({"name": "web", "annotations": {"kubernetes.io/config.mirror": "a"}});
        let mut pod = json!({"metadata": mirror, "spec": spec(fields)});
        let set = manifest("web", &json!({"template": {"spec": pod["spec"]}})).to_string();
        pod["spec"]["nodeName"] = json!("node");
        let server = lab.send(Method::POST, &format!("{}?dryRun=All&fieldValidation=Strict", lab.path("pods")), &pod);
        std::fs::write(&file, set).unwrap();
        let mut lint = Command::new(env!("CARGO_BIN_EXE_static-pod-operator"));
        let linted = lint.args(["lint", "-f"]).arg(file.path()).output().unwrap();
        let answers = [server.is_ok(), linted.status.success()];
        assert_eq!(answers, [sign == "+"; 2], "{fields}\n{:?}\n{linted:?}", server.err());
    }
}
