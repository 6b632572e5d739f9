//! Images behind a password. `node-2` keeps each image to the pods that may pull it, as kubelets do from 1.35 on.

use std::path::Path;
use std::process::Command;
use std::thread;

use serde_json::{Value, json};
use static_pod_operator::api::FailureOutcome;
use static_pod_operator::manifest::yaml::as_the_kubelet_reads;
use tempfile::TempDir;
use testbed::{BUSYBOX_IMAGE, Image, OPERATOR_IMAGE, Options, Registry};

use crate::lab::{BINARY, Lab, MANIFESTS, Set, project, says};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PLATFORM: &str = if cfg!(target_arch = "aarch64") { "linux-arm64" } else { "linux-amd64" };

fn boot() -> Option<Lab> {
    let lab = Lab::without_image(Options::nodes(2))?;
    let gates = json!({"featureGates": {"KubeletEnsureSecretPulledImages": true}});
    lab.reconfigure_kubelet("node-2", &gates, "").unwrap();
    Some(lab)
}

/// For the images below `path`.
fn give_password(lab: &Lab, node: &str, path: &str) {
    lab.write(node, "/var/lib/kubelet/config.json", &Registry::login(path));
    lab.restart_kubelet(node).unwrap();
}

fn create_pull_secret(lab: &Lab, namespace: &str) {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "registry", "namespace": namespace},
        "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": Registry::login("")},
    });
    lab.apply(&secret.to_string()).unwrap();
}

/// Pushes a web server that differs from every other, and that no node has.
fn push(registry: &Registry, path: &str, mark: &str) -> String {
    let image = Image::busybox().unwrap().file(mark, Path::new(&project("LICENSE")));
    registry.push(&image, path).unwrap()
}

/// As the workflow does it. This machine's binary stands in for the other platforms'.
fn release(registry: &Registry, out: &Path) -> testbed::Result<String> {
    let mut command = registry.client(Path::new(&project("scripts/release")));
    command.env("IMAGE", Registry::name("open/operator")).env("CHARTS", format!("oci://{}", Registry::name("charts")));
    command.env("DOWNLOADS", "https://example.com/files").env("HOMEPAGE", "https://example.com");
    let platforms = ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"];
    testbed::run(command.arg(out).args(platforms.map(|platform| format!("{platform}={BINARY}"))))
}

fn assert_is_whole(registry: &Registry, files: &Path) {
    let shell = |script: &str| testbed::run(Command::new("sh").args(["-ec", script]).current_dir(files)).unwrap();
    assert_eq!(shell("sha256sum --check SHA256SUMS").lines().count(), 7);
    let krew = as_the_kubelet_reads(&std::fs::read(files.join("static-pod.yaml")).unwrap()).unwrap();
    let archive = format!("static-pod-operator-{PLATFORM}.tar.gz");
    let mut listed = krew["spec"]["platforms"].as_array().unwrap().iter();
    let own = listed.find(|it| it["uri"] == format!("https://example.com/files/{archive}")).unwrap();
    assert_eq!(own["sha256"], shell(&format!("sha256sum {archive}"))[..64]);
    assert!(shell(&format!("tar -xf {archive}; ./{} --version", own["bin"].as_str().unwrap())).contains(VERSION));

    let crane =
        |words: &[&str]| testbed::run(registry.client(&testbed::find_tool("crane").unwrap()).args(words)).unwrap();
    let index = crane(&["manifest", &Registry::name(&format!("open/operator:{VERSION}"))]);
    let index: Value = serde_json::from_str(&index).unwrap();
    let platforms: Vec<&Value> = index["manifests"].as_array().unwrap().iter().map(|it| &it["platform"]).collect();
    assert_eq!(json!(platforms), json!(["amd64", "arm64"].map(|it| json!({"os": "linux", "architecture": it}))));

    let publish_again = |binary: &str| {
        let mut command = registry.client(Path::new(&project("scripts/publish-image")));
        command.env("HOMEPAGE", "https://example.com").arg(Registry::name(&format!("open/operator:{VERSION}")));
        testbed::run(command.arg(format!("{PLATFORM}={binary}")))
    };
    publish_again(BINARY).unwrap();
    assert!(publish_again(&project("LICENSE")).unwrap_err().to_string().contains("no tag is ever moved"));
    let tags = crane(&["ls", "--full-ref", &Registry::name("open/operator")]);
    let tagged: Vec<String> = tags.lines().map(|tag| crane(&["digest", tag]).trim().into()).collect();
    let mut parts = index["manifests"].as_array().unwrap().iter();
    assert!(parts.all(|part| tagged.iter().any(|digest| part["digest"] == *digest)), "{tags}");
}

/// One set for each node, so that both kubelets meet every step.
fn sets<'a>(lab: &'a Lab, image: &str) -> [Set<'a>; 2] {
    [("lax", "node-1"), ("strict", "node-2")].map(|(name, node)| {
        Set::web(lab, name, 8080, |spec| {
            spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": node}});
            spec["template"]["spec"]["containers"][0]["image"] = json!(image);
        })
    })
}

fn each(sets: &[Set; 2], work: impl Fn(&Set) + Sync) {
    thread::scope(|scope| sets.iter().for_each(|set| drop(scope.spawn(|| work(set)))));
}

/// The tag of the running pod has moved, and is asked for at every start. The registry goes once the new pod runs.
fn a_fallback_needs_no_registry(sets: &[Set; 2], registry: &mut Registry, revision: i32) {
    let lab = sets[0].lab;
    push(registry, "open/web:latest", "second");
    let script = "touch /flags/started; until [ -e /flags/go ]; do sleep 0.2; done; exit 3";
    for set in sets {
        let mut template = lab.poll("staticpodsets", set.name).unwrap()["spec"]["template"].take();
        crate::lab::mount(&mut template["spec"], "/flags");
        template["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
        // With no registry it cannot even start again, so it fails by its deadline.
        set.patch(&json!({"template": template, "rollout": {"deadlineSeconds": 60}}));
    }
    let nodes = lab.node_names();
    lab.eventually("the new pods", || nodes.iter().all(|node| lab.find(node, "/flags/started").is_some()));
    registry.stop();
    for node in &nodes {
        lab.write(node, "/flags/go", "");
    }
    for (set, node) in sets.iter().zip(&nodes) {
        assert_eq!(set.halted(revision).installation.last_failed_reason, Some(FailureOutcome::FellBack));
        assert_eq!(set.page(node).unwrap(), "one");
        let words = format!("-n kube-system exec {}-{node} -- ls /first", set.name);
        lab.eventually("the very image that it had", || lab.kubectl(words.split(' ')).is_ok());
    }
    registry.start().unwrap();
}

/// The default service account's Secret gets an image onto any node, where only the lax kubelet lets a static pod use it.
fn an_image_that_only_a_secret_gives([lax, strict]: &[Set; 2], registry: &Registry, revision: i32) {
    let (lab, image) = (lax.lab, push(registry, "closed/web:1", "third"));
    create_pull_secret(lab, "kube-system");
    lab.run(r#"-n kube-system patch serviceaccount default -p {"imagePullSecrets":[{"name":"registry"}]}"#);
    let pinned = r#"--overrides={"spec":{"nodeName":"node-2"}}"#;
    lab.run(&format!("-n kube-system run tenant --image={image} {pinned} -- sleep 1h"));
    lab.run("-n kube-system wait pod/tenant --for=condition=Ready --timeout=5m");

    let before = strict.containers();
    for set in [lax, strict] {
        let mut template = lab.poll("staticpodsets", set.name).unwrap()["spec"]["template"].take();
        template["spec"]["containers"][0]["command"] = json!(["httpd", "-f", "-h", "/www", "-p", "8080"]);
        template["spec"]["containers"][0]["image"] = json!(image);
        set.patch(&json!({"template": template}));
    }
    lax.settled(revision);
    strict.until("the refusal", |status| says(status, "Degraded", "cannot be pulled with the node's own credentials"));
    strict.assert_not_restarted(&before);
    give_password(lab, "node-2", "");
    strict.settled(revision);
}

#[test]
#[ignore = "long: a registry, and a cluster of its own"]
fn a_release_installs_with_one_command_and_pulls_with_the_nodes_password() {
    let Some(lab) = boot() else { return };
    let (mut registry, files) = (lab.start_registry().unwrap(), TempDir::new().unwrap());
    lab.node_names().iter().for_each(|node| give_password(&lab, node, "open"));
    release(&registry, files.path()).unwrap();
    assert_is_whole(&registry, files.path());
    lab.kubectl(["apply", "-f", files.path().join("install.yaml").to_str().unwrap()]).unwrap();
    lab.await_operator();

    let (floating, sets) = (push(&registry, "open/web:latest", "first"), sets(&lab, BUSYBOX_IMAGE));
    each(&sets, |set| {
        set.settled(1);
        let before = set.containers();
        set.edit("image", &json!(Registry::name("open/web:typo")));
        let status = set.until("the refusal", |status| says(status, "Degraded", "open/web:typo cannot be pulled"));
        assert_eq!(status.progress.halted_revision, None);
        set.assert_not_restarted(&before);
        set.edit("image", &json!(floating));
        set.settled(3);
        let events = lab.run(&format!("get events --field-selector involvedObject.name={}", set.name));
        assert!(events.contains(&format!("pulling {floating}")), "{events}");
    });
    a_fallback_needs_no_registry(&sets, &mut registry, 4);
    an_image_that_only_a_secret_gives(&sets, &registry, 5);
}

#[test]
#[ignore = "long: a registry, and a cluster of its own"]
fn the_operators_own_image_may_take_a_pull_secret() {
    let Some(lab) = boot() else { return };
    let (registry, files) = (lab.start_registry().unwrap(), TempDir::new().unwrap());
    release(&registry, files.path()).unwrap();
    let (mut helm, pulled) = (registry.client(&testbed::find_tool("helm").unwrap()), TempDir::new().unwrap());
    let chart = format!("oci://{}", Registry::name("charts/static-pod-operator"));
    testbed::run(helm.args(["pull", &chart, "--version", VERSION, "--destination"]).arg(pulled.path())).unwrap();
    lab.run("create namespace static-pod-operator");
    for namespace in ["static-pod-operator", "kube-system"] {
        create_pull_secret(&lab, namespace);
    }
    let chart = pulled.path().join(format!("static-pod-operator-{VERSION}.tgz"));
    lab.helm(&["install", "operator", chart.to_str().unwrap(), "--set=imagePullSecrets[0].name=registry", "--wait"]);

    // With another image, the watchdog has a container to hold on to the old one.
    lab.load(&Image::busybox().unwrap().tag("localhost/busybox:other")).unwrap();
    let sets = sets(&lab, BUSYBOX_IMAGE);
    each(&sets, |set| {
        set.settled(1);
        set.edit("image", &json!("localhost/busybox:other"));
        set.settled(2);
        set.edit("args", &json!(["--typo"]));
        assert_eq!(set.halted(3).installation.last_failed_reason, Some(FailureOutcome::FellBack));
        let merged = lab.cli(&format!("adopt {} --merge", set.name));
        assert!(merged.status.success(), "{}", String::from_utf8_lossy(&merged.stderr));
    });
    assert_eq!([lab.ls("node-1", MANIFESTS), lab.ls("node-2", MANIFESTS)], [["lax.yaml"], ["strict.yaml"]]);

    // The operator's Secret would give these images too, but not to the static pod.
    for (set, path) in sets.iter().zip(["closed/web:latest", "closed/web:1"]) {
        let before = set.containers();
        set.edit("image", &json!(push(&registry, path, "first")));
        set.until("the refusal", |status| says(status, "Degraded", "cannot be pulled with the node's own credentials"));
        set.assert_not_restarted(&before);
    }
    give_password(&lab, "node-2", "closed");
    sets[1].edit("args", &json!([]));
    sets[1].settled(5);
}

#[test]
#[ignore = "long: needs containerd 2"]
fn an_imported_image_outlasts_the_kubelets_collection() {
    let Some(lab) = Lab::without_image(Options::nodes(1).with_containerd_2()) else { return };
    let archive = tempfile::NamedTempFile::new().unwrap();
    Image::operator(Path::new(BINARY)).unwrap().write(archive.path()).unwrap();
    let on_node = lab.node_command("node-1", "env").unwrap();
    let mut import = Command::new(project("scripts/import-image"));
    import.env("ARCHIVE", archive.path()).envs(on_node.get_envs().filter_map(|(name, value)| Some((name, value?))));
    testbed::run(import.arg(on_node.get_program()).args(on_node.get_args())).unwrap();

    // Short of disk, it removes every image that it may before it looks for a pod to evict.
    let short = json!({"localStorageCapacityIsolation": true, "imageMinimumGCAge": "1ms", "evictionHard": {"imagefs.available": "99.9%"}});
    lab.reconfigure_kubelet("node-1", &short, "").unwrap();
    let images = || lab.node_shell("node-1", "ctr --namespace k8s.io images list --quiet").unwrap();
    let log = || String::from_utf8_lossy(&std::fs::read(lab.node_log("node-1").unwrap()).unwrap()).into_owned();
    let rounds = || log().matches("must evict pod(s) to reclaim").count();
    lab.eventually("an image with no pin to be collected", || !images().contains(BUSYBOX_IMAGE));
    let so_far = rounds();
    lab.eventually("a whole round more", || rounds() > so_far + 1);
    assert!(images().contains(OPERATOR_IMAGE), "{}", images());
}
