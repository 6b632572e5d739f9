//! Our verdict on a pod, beside the kubelet's on a twin of it that is written by hand.

use std::thread;

use serde_json::{Value, json};
use static_pod_operator::api::{FailureOutcome, Revision};
use static_pod_operator::manifest::patch;
use testbed::BUSYBOX_IMAGE;

use crate::lab::{Lab, MANIFESTS, Set, entry, says};

enum Verdict {
    /// The kubelet finds it ready and leaves it running, and so the rollout ends.
    Good,
    /// What the kubelet says of the twin, and what we say while the old pod still runs.
    Refused(&'static str, &'static str),
    /// The same, but we have had to fall back.
    Undone(&'static str, &'static str),
}
use Verdict::{Good, Refused, Undone};

/// A name, a patch for a web server's pod in which `0` stands for its port, and the verdict.
type Case = (&'static str, Value, Verdict);

fn web(changes: Value) -> Value {
    let mut container = changes;
    container["name"] = json!("web");
    json!({"spec": {"containers": [container]}})
}

fn beside(list: &str) -> Value {
    json!({"spec": {list: [{"name": "once", "image": BUSYBOX_IMAGE, "command": ["true"], "restartPolicy": "Never"}]}})
}

fn exec(script: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 60})
}

fn get(path: &str) -> Value {
    json!({"httpGet": {"port": 0, "path": path}, "tcpSocket": null})
}

fn pod(port: u16, change: &Value) -> Value {
    let script =
        format!("mkdir -p /www/empty '/www/a b'; echo >'/www/a b/index.html'; exec httpd -f -h /www -p {port}");
    let mut pod = json!({"spec": {"hostNetwork": true, "terminationGracePeriodSeconds": 1, "containers": [{
        "name": "web", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", script],
        "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1, "timeoutSeconds": 5},
    }]}});
    let change = change.to_string().replace("\"port\":0", &format!("\"port\":{port}"));
    patch::apply(&mut pod, &serde_json::from_str(&change).unwrap()).unwrap();
    pod
}

fn write_by_hand(lab: &Lab, node: &str, name: &str, mut pod: Value) -> String {
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    (pod["metadata"]["name"], pod["metadata"]["namespace"]) = (json!(name), json!("kube-system"));
    let file = format!("{MANIFESTS}/{name}.json");
    lab.write(node, &file, &pod.to_string());
    file
}

/// The kubelet's events about a pod, and its complaints about the pod's file.
fn remarks(lab: &Lab, node: &str, name: &str) -> String {
    let events = lab.run(&format!("-n kube-system get events --field-selector involvedObject.name={name}-{node}"));
    let log = String::from_utf8_lossy(&std::fs::read(lab.node_log(node).unwrap()).unwrap()).into_owned();
    events + &log.lines().filter(|line| line.contains(&format!("{name}.json"))).collect::<String>()
}

fn judge(lab: &Lab, node: &str, port: u16, (name, change, verdict): &Case) {
    let (set, twin) = (Set::new(lab, name, port), format!("{name}-twin"));
    let spec = |change: &Value, deadline: u32| {
        let (selector, rollout) =
            (json!({"kubernetes.io/hostname": node}), json!({"minReadySeconds": 1, "deadlineSeconds": deadline}));
        json!({"nodeSelector": {"matchLabels": selector}, "template": pod(port, change), "rollout": rollout})
    };
    set.apply(&spec(&json!({}), 300));
    let file = write_by_hand(lab, node, &twin, pod(port + 100, change));
    set.settled(1);
    let before = set.containers_on(node);
    // Only for readiness is waiting the only way to know. Otherwise the deadline is longer than this test.
    set.apply(&spec(change, if matches!(verdict, Undone(_, ours) if ours.contains("readiness")) { 20 } else { 3600 }));
    match verdict {
        Good => {
            let status = set.until("a verdict", |status| {
                status.progress.stable_revision.max(status.progress.halted_revision) == Some(Revision(2))
            });
            assert_eq!(entry(&status, node).installation.last_failed_message, None, "{name}");
            let state = "jsonpath={.status.containerStatuses[?(@.name==\"web\")]['ready','restartCount']}";
            let state = || lab.run(&format!("-n kube-system get pod {twin}-{node} --ignore-not-found -o {state}"));
            lab.eventually(&format!("{twin} to be ready"), || state() == "true 0");
        }
        Refused(_, ours) => {
            let status =
                set.until(ours, |status| says(status, "Degraded", ours) || status.progress.halted_revision.is_some());
            assert_eq!((status.progress.halted_revision, set.containers_on(node)), (None, before), "{name}");
        }
        Undone(_, ours) => {
            let failed = set.halted(2).installation;
            assert_eq!(failed.last_failed_reason, Some(FailureOutcome::FellBack), "{name}");
            assert!(failed.last_failed_message.as_ref().unwrap().contains(ours), "{name}: {failed:?}");
        }
    }
    if let Refused(theirs, _) | Undone(theirs, _) = verdict {
        lab.eventually(&format!("the kubelet to say {theirs:?} of {twin}"), || {
            remarks(lab, node, &twin).contains(theirs)
        });
    }
    std::fs::remove_file(lab.node_path(node, file).unwrap()).unwrap();
    set.remove();
}

fn judge_all(lab: &Lab, first_port: u16, cases: &[Case]) {
    let numbered: Vec<_> = (first_port..).zip(cases).collect();
    thread::scope(|scope| {
        for (share, node) in numbered.chunks(cases.len().div_ceil(3)).zip(["node-1", "node-2", "node-1"]) {
            scope.spawn(move || share.iter().for_each(|(port, case)| judge(lab, node, *port, case)));
        }
    });
}

#[test]
fn ordinary_mistakes_get_the_kubelets_verdict() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let wrong = json!({"tcpSocket": {"port": 9099}, "initialDelaySeconds": 15, "periodSeconds": 1});
    let cases = [
        ("liveness", web(json!({"livenessProbe": wrong})), Undone("failed liveness probe", "fails its livenessProbe")),
        ("greedy", web(json!({"resources": {"requests": {"cpu": 977}}})), Refused("res: cpu", "OutOfcpu")),
        ("startup", web(json!({"startupProbe": wrong})), Undone("failed startup probe", "fails its startupProbe")),
        ("once", beside("containers"), Refused("may not be set for non-init", "restartPolicy: a kubelet up to")),
        (
            "label",
            json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}}),
            Undone("PodOSSelectorNodeLabelDoesNotMatch", "has refused the pod"),
        ),
    ];
    judge_all(lab, 8200, &cases);
}

#[test]
#[ignore = "long: a set for each case"]
fn rarer_mistakes_get_it_too() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let port = web(json!({"ports": [{"containerPort": 8299}]}));
    let holders = ["node-1", "node-2"].map(|node| (node, write_by_hand(lab, node, "holder", pod(8299, &port))));
    let spec = |spec: Value| json!({"spec": spec});
    let sysctl = spec(json!({"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "65536"}]}}));
    let profile = json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "absent.json"}});
    let mut mounting = web(json!({"volumeMounts": [{"name": "v", "mountPath": "/v", "subPathExpr": "$(ABSENT)"}]}));
    mounting["spec"]["volumes"] = json!([{"name": "v", "emptyDir": {}}]);
    let image = |reference: &str| spec(json!({"volumes": [{"name": "v", "image": {"reference": reference}}]}));
    let hook = json!({"exec": {"command": ["sh", "-c", "sleep 8; exit 1"]}});
    let cases = [
        ("redirected", web(json!({"readinessProbe": get("/a b")})), Good),
        ("misdirected", web(json!({"readinessProbe": get("/empty")})), Undone("404", "fails its readinessProbe")),
        ("unrunnable", web(json!({"livenessProbe": {"exec": {"command": ["/absent"]}, "periodSeconds": 1}})), Good),
        ("late-life", web(json!({"livenessProbe": exec("echo >>/n; [ $(wc -l </n) -gt 9 ]")})), Good),
        ("brief-start", web(json!({"startupProbe": exec("echo >>/n; [ $(wc -l </n) -lt 4 ]")})), Good),
        ("first", beside("initContainers"), Refused("Unsupported value", "restartPolicy")),
        (
            "sleep",
            web(json!({"lifecycle": {"preStop": {"sleep": {"seconds": 0}}}})),
            Refused("greater than 0", "sleep: a kubelet"),
        ),
        (
            "variable",
            web(json!({"env": [{"name": "1st", "value": "a"}]})),
            Refused("valid environment", "name: a kubelet"),
        ),
        ("search", spec(json!({"dnsConfig": {"searches": ["_a.b"]}})), Refused("RFC 1123", "searches[0]: a kubelet")),
        ("sysctl", sysctl, Refused("SysctlForbidden", "SysctlForbidden")),
        ("windows", spec(json!({"os": {"name": "windows"}})), Refused("PodOSNotSupported", "PodOSNotSupported")),
        (
            "arch",
            spec(json!({"nodeSelector": {"kubernetes.io/arch": "s390"}})),
            Refused("NodeAffinity", "NodeAffinity"),
        ),
        ("port", port, Refused("NodePorts", "NodePorts")),
        ("memory", web(json!({"resources": {"limits": {"memory": "9Ti"}}})), Refused("res: memory", "OutOfmemory")),
        ("root", spec(json!({"securityContext": {"runAsNonRoot": true}})), Refused("run as root", "run as root")),
        ("seccomp", web(json!({"securityContext": profile})), Refused("seccomp profile", "seccomp profile")),
        ("subpath", mounting, Undone("missing value for ABSENT", "has not created container web")),
        ("volume", image("localhost/absent:1"), Refused("pullPolicy: Required", "localhost/absent:1 cannot be pulled")),
        ("hook", web(json!({"lifecycle": {"postStart": hook}})), Undone("PostStartHook failed", "keeps exiting")),
        ("signal", web(json!({"lifecycle": {"stopSignal": "SIGHUP"}})), Refused("stopSignal", "stopSignal: a kubelet")),
    ];
    judge_all(lab, 8220, &cases);
    for (node, file) in holders {
        std::fs::remove_file(lab.node_path(node, file).unwrap()).unwrap();
    }
}
