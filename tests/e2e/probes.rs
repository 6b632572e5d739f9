//! Every kind of probe decides a verdict and a guard's readiness, on the host network or not.

use std::thread;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use static_pod_operator::api::FailureOutcome;
use testbed::{ETCD_IMAGE, Image, OPERATOR_IMAGE};

use crate::lab::{Lab, Set};

fn on_one_node() -> Value {
    json!({"matchLabels": {"kubernetes.io/hostname": "node-1"}})
}

/// The set must become healthy under `good`, and fall back for `why` under `bad`.
fn judge(set: &Set, bad: &Value, why: &str) {
    set.settled(1);
    set.patch(&json!({"rollout": {"deadlineSeconds": 25}}));
    set.edit("readinessProbe", bad);
    let failed = set.halted(2).installation;
    assert_eq!(failed.last_failed_reason, Some(FailureOutcome::FellBack));
    assert!(failed.last_failed_message.as_ref().unwrap().contains(why), "{failed:?}");
    set.remove();
}

#[test]
fn http_and_exec_probes_count_on_the_pod_network() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    let http = |path: &str| json!({"httpGet": {"port": "web", "path": path}, "timeoutSeconds": 5});
    let exec = |file: &str| json!({"exec": {"command": ["cat", file]}, "timeoutSeconds": 5});
    thread::scope(|scope| {
        for (name, good, bad, why) in [
            ("http", http("/index.html"), http("/absent"), "answered 404"),
            ("exec", exec("$(PAGE)"), exec("/absent"), "exited with code 1"),
        ] {
            scope.spawn(move || {
                let set = Set::web(lab, name, 8030, |spec| {
                    spec["nodeSelector"] = on_one_node();
                    spec["template"]["spec"]["hostNetwork"] = json!(false);
                    let container = &mut spec["template"]["spec"]["containers"][0];
                    container["ports"] = json!([{"name": "web", "containerPort": 8030}]);
                    container["env"] = json!([{"name": "PAGE", "value": "/www/index.html"}]);
                    container["readinessProbe"] = good;
                });
                judge(&set, &bad, why);
            });
        }
    });
}

fn etcd(name: &str, port: u16, scheme: &str, flags: &[&str], probe: &Value) -> Value {
    let url = format!("{scheme}://0.0.0.0:{port}");
    let peers = format!("--listen-peer-urls=http://127.0.0.1:{}", port + 100);
    let mut command = json!([
        "etcd",
        "--name",
        name,
        "--data-dir=/data",
        peers,
        "--listen-client-urls",
        url,
        "--advertise-client-urls",
        url
    ]);
    command.as_array_mut().unwrap().extend(flags.iter().map(|flag| json!(flag)));
    json!({
        "nodeSelector": on_one_node(),
        "rollout": {"minReadySeconds": 1},
        "template": {"spec": {
            "hostNetwork": true,
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "etcd", "image": ETCD_IMAGE, "command": command, "readinessProbe": probe}],
        }},
    })
}

#[test]
#[ignore = "long: three etcds"]
fn grpc_and_https_probes_and_the_sidecar_count() {
    let Some((lab, _seat)) = Lab::shared() else { return };
    lab.load(&Image::etcd().unwrap()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let grpc = |service: &str| json!({"grpc": {"port": 8031, "service": service}, "timeoutSeconds": 5});
            let set = Set::new(lab, "grpc", 8031);
            set.apply(&etcd("grpc", 8031, "http", &[], &grpc("")));
            judge(&set, &grpc("unknown"), "gRPC health check");
        });
        scope.spawn(|| {
            let https =
                |path: &str| json!({"httpGet": {"port": 8032, "path": path, "scheme": "HTTPS"}, "timeoutSeconds": 5});
            let set = Set::new(lab, "https", 8032);
            set.apply(&etcd("https", 8032, "https", &["--auto-tls"], &https("/health")));
            judge(&set, &https("/absent"), "answered 404");
        });
        sidecar(lab);
    });
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// An etcd that demands a client certificate, probed through `readyz`, whose certificate is then rotated.
fn sidecar(lab: &Lab) {
    let (trusted, stranger) = (authority("trusted"), authority("stranger"));
    let issue = |name: &str, issuer: &CertifiedIssuer<KeyPair>| {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, issuer).unwrap();
        lab.write("node-1", &format!("/pki/{name}.pem"), &(certificate.pem() + &key.serialize_pem()));
    };
    lab.write("node-1", "/pki/ca.crt", &trusted.pem());
    issue("server", &trusted);
    issue("client", &trusted);

    let flags = [
        "--cert-file=/pki/server.pem",
        "--key-file=/pki/server.pem",
        "--client-cert-auth",
        "--trusted-ca-file=/pki/ca.crt",
    ];
    let mut spec = etcd("mutual", 8033, "https", &flags, &Value::Null);
    let mounts = json!([{"name": "pki", "mountPath": "/pki"}]);
    let pod = &mut spec["template"]["spec"];
    pod["volumes"] = json!([{"name": "pki", "hostPath": {"path": "/pki"}}]);
    pod["containers"][0]["volumeMounts"] = mounts.clone();
    pod["containers"].as_array_mut().unwrap().push(json!({
        "name": "readyz",
        "image": OPERATOR_IMAGE,
        "args": ["readyz", "--target=https://127.0.0.1:8033/health", "--cacert=/pki/ca.crt", "--cert=/pki/client.pem", "--key=/pki/client.pem"],
        "readinessProbe": {"httpGet": {"host": "127.0.0.1", "port": 9980, "path": "/readyz"}, "timeoutSeconds": 5},
        "volumeMounts": mounts,
    }));
    let set = Set::new(lab, "mutual", 8033);
    set.apply(&spec);
    set.settled(1);

    let before = set.containers();
    let shows =
        |words: &str| lab.eventually(words, || lab.on_node("node-1", "node status mutual").unwrap().contains(words));
    issue("client", &stranger);
    shows("answered 503");
    issue("client", &trusted);
    shows("Health:      healthy");
    set.assert_not_restarted(&before);
    set.remove();
}
