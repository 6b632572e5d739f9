//! The pods in which node-side tasks run.

mod pull;

use k8s_openapi::api::core::v1::{
    AppArmorProfile, Capabilities, Container, EmptyDirVolumeSource, EnvVar, ExecAction, HostPathVolumeSource,
    LocalObjectReference, Pod, PodSpec, Probe, ResourceRequirements, SELinuxOptions, SecretVolumeSource,
    SecurityContext, Toleration, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

pub use self::pull::for_pull;
use super::{Order, Site, Task};
use crate::api::labels::{self, Role};
use crate::manifest::container::{self, items, items_mut};
use crate::manifest::{Manifest, priority_of};
use crate::revision::{live_secret, revision_secret};

/// The node's root, read-only.
pub const HOST: &str = "/host";
/// Where a stage pod finds the revision's Secret.
pub const REVISION: &str = "/revision";
/// The node's `manifestDir`.
pub const MANIFESTS: &str = "/node/manifests";
/// The node's `resourceDir`.
pub const RESOURCES: &str = "/node/resources";
/// A set's `ejectTo`.
pub const EJECTED: &str = "/node/ejected";
/// Has a watchdog's `parents`, each under its index.
pub const PARENTS: &str = "/node/parents";
/// kubeadm's directory. A pod that changes it has it at the same path, so that links in it hold.
pub const KUBERNETES: &str = "/etc/kubernetes";
/// The root that kubeadm runs in: the node's, read-only, with an empty [`KUBERNETES`] in memory.
pub const JAIL: &str = "/jail";
/// The binary's place in the image.
const PROGRAM: &str = "/static-pod-operator";
/// Its place in a container of any other image.
pub const COPY: &str = "/staticpod/program";
const PRIORITY_CLASS: &str = "system-node-critical";
/// Often enough that a pod which died three seconds ago is known to the PodDisruptionBudget.
const GUARD_PERIOD_SECONDS: i32 = 2;

/// The pod that carries out `order`.
pub fn for_order(name: &str, order: &Order, image: &str) -> Pod {
    let role = match order.task {
        Task::Stage(_) => Role::Stage,
        Task::Commit(_) => Role::Commit,
        Task::Watch(_) => Role::Watchdog,
        Task::Prune(_) => Role::Prune,
        Task::Guard {} => Role::Guard,
        Task::Audit(_) => Role::Audit,
        Task::Sync(_) => Role::Sync,
        Task::Survey | Task::CountKeys => Role::Survey,
        Task::Census(_) => Role::Census,
        Task::Usher(_) => Role::StandIn,
        Task::UpgradeCheck(_) => Role::Check,
        Task::Tidy(_) => Role::Trial,
    };
    let mut capabilities = words(&["CHOWN", "DAC_OVERRIDE", "FOWNER"]);
    capabilities.extend((role == Role::StandIn).then(|| "NET_ADMIN".into()));
    capabilities.extend(runs_kubeadm(&order.task).then(|| "SYS_CHROOT".into()));
    let (volumes, mounts) = volumes(order, matches!(role, Role::Guard | Role::Audit | Role::Survey | Role::Census));
    let worker = Container {
        env: Some(vec![EnvVar { name: Order::VARIABLE.into(), value: Some(order.encode()), value_from: None }]),
        volume_mounts: Some(mounts),
        security_context: Some(SecurityContext {
            run_as_group: Some(0),
            read_only_root_filesystem: Some(true),
            se_linux_options: Some(SELinuxOptions { type_: Some("spc_t".into()), ..SELinuxOptions::default() }),
            // The default profile forbids signalling the kubelet.
            app_armor_profile: (role == Role::Watchdog)
                .then(|| AppArmorProfile { type_: "Unconfined".into(), localhost_profile: None }),
            ..confined(0, Some(capabilities))
        }),
        readiness_probe: (role == Role::Guard).then(|| Probe {
            exec: Some(ExecAction { command: Some(words(&[PROGRAM, "node", "check"])) }),
            period_seconds: Some(GUARD_PERIOD_SECONDS),
            timeout_seconds: Some(20),
            failure_threshold: Some(1),
            ..Probe::default()
        }),
        ..container(role.as_str(), image, &[PROGRAM, "node", "work"])
    };
    let mut spec = spec(&order.site, vec![worker], volumes);
    match role {
        Role::Watchdog => {
            // To find the kubelet.
            spec.host_pid = Some(true);
            spec.restart_policy = Some("OnFailure".into());
            spec.priority_class_name = Some(PRIORITY_CLASS.into());
            // A static pod passes no admission, which would fill this in.
            spec.priority = priority_of(PRIORITY_CLASS);
            spec.image_pull_secrets = None;
        }
        Role::Guard | Role::Audit => {
            // It comes back after a reboot without the operator, and an audit pod stays ended when it has news.
            spec.restart_policy = Some("OnFailure".into());
            // It has nothing to finish, and must not linger in the API when its node is dead.
            spec.termination_grace_period_seconds = Some(0);
            // Karpenter evicts no pod that tolerates its NoSchedule taint, so the budget would not hold it. These are
            // all that a kubelet looks at.
            let exists = Toleration { operator: Some("Exists".into()), ..Toleration::default() };
            spec.tolerations = Some(vec![
                Toleration { effect: Some("NoExecute".into()), ..exists.clone() },
                Toleration { key: Some("node.kubernetes.io/memory-pressure".into()), ..exists },
            ]);
        }
        _ => {}
    }
    let mut pod = pod(name, &order.site, role, spec);
    if matches!(&order.task, Task::Commit(commit) if commit.renews) {
        open_certificates(&mut pod);
    }
    pod
}

fn runs_kubeadm(task: &Task) -> bool {
    matches!(task, Task::Stage(stage) if stage.payload.as_ref().is_some_and(|payload| payload.renewal.is_some()))
}

/// Lets a task's pod write in kubeadm's directory.
pub fn open_certificates(pod: &mut Pod) {
    open(pod.spec.get_or_insert_default(), "kubernetes", KUBERNETES, KUBERNETES);
}

fn open(spec: &mut PodSpec, name: &str, at: &str, path: &str) {
    let (volume, mount) = mounted(name, at, None);
    let source = HostPathVolumeSource { path: path.into(), type_: None };
    spec.volumes.get_or_insert_default().push(Volume { host_path: Some(source), ..volume });
    spec.containers[0].volume_mounts.get_or_insert_default().push(mount);
}

/// The watchdog's pod. It can write in the node's directories `parents`, and holds `images` in use, which keeps the
/// kubelet from collecting them.
pub fn for_watch(name: &str, order: &Order, image: &str, parents: &[&str], images: &[String]) -> Pod {
    let mut pod = for_order(name, order, image);
    let spec = pod.spec.get_or_insert_default();
    for (index, parent) in parents.iter().enumerate() {
        open(spec, &format!("parent-{index}"), &format!("{PARENTS}/{index}"), parent);
    }
    if !images.is_empty() {
        add_idlers(spec, images.iter().enumerate().map(|(index, kept)| idler(index, kept)), image);
    }
    pod
}

/// Another `pod`, with a first container that carries out `order`.
pub fn with_sidecar(pod: &Manifest, order: &Order, image: &str) -> Value {
    let (mut own, mut pod) = (json!(for_order("", order, image).spec), pod.as_value().clone());
    let mut sidecar = own["containers"][0].take();
    // Whatever the pod asks of its other containers.
    sidecar["securityContext"]["runAsNonRoot"] = json!(false);
    sidecar["name"] = json!("staticpod");
    for named in items_mut(&mut sidecar, "volumeMounts").chain(items_mut(&mut own, "volumes")) {
        named["name"] = json!(format!("staticpod-{}", named["name"].as_str().unwrap_or_default()));
    }
    let spec = &mut pod["spec"];
    spec["containers"] = [&sidecar].into_iter().chain(items(&spec["containers"])).cloned().collect();
    spec["volumes"] = items(&spec["volumes"]).chain(items(&own["volumes"])).cloned().collect();
    pod
}

/// Has the containers of a static `pod` that are made from `own_image` run in `other_image`, from the file `program` in
/// the manifest directory. A static pod has no pull secret, and the kubelet may keep it from any image that was pulled
/// with one. The first container must be a task's.
pub fn rehouse(pod: &mut Value, own_image: &str, other_image: &str, program: &str) {
    let worker = pod["spec"]["containers"][0].clone();
    // Not the file alone: for a container that starts after its removal, the runtime would make a directory there.
    let manifests = items(&worker["volumeMounts"]).find(|mount| mount["mountPath"] == MANIFESTS).cloned();
    for list in ["initContainers", "containers"] {
        let is_own = |it: &&mut Value| it["image"] == own_image && it["command"][0] == PROGRAM;
        for own in items_mut(&mut pod["spec"], list).filter(is_own) {
            (own["image"], own["command"][0]) = (json!(other_image), json!(format!("{MANIFESTS}/{program}")));
            own["securityContext"] = worker["securityContext"].clone();
            container::put(own, "volumeMounts", "mountPath", manifests.clone().unwrap_or_default());
        }
    }
}

/// A container that exits at once. Its image may hold no shell, so it runs a copy of this program.
fn idler(index: usize, image: &str) -> Container {
    Container {
        volume_mounts: Some(vec![mounted("program", "/staticpod", None).1]),
        security_context: Some(confined(65532, None)),
        ..container(&format!("staticpod-{index}"), image, &[COPY, "--version"])
    }
}

/// With the copy that they run, which is in memory because the disk may be full.
fn add_idlers(spec: &mut PodSpec, idlers: impl Iterator<Item = Container>, image: &str) {
    spec.volumes.get_or_insert_default().push(in_memory("program", "").0);
    let command = Some(words(&[PROGRAM, "node", "copy-self", COPY]));
    spec.init_containers = Some(vec![Container { name: "staticpod-copy".into(), command, ..idler(0, image) }]);
    spec.containers.extend(idlers);
}

/// Makes the kubelet admit the pod although the node is short of memory, disk space or process ids. That has a price:
/// for such a pod it evicts another if it has no free slot.
pub fn make_critical(pod: &mut Pod) {
    pod.spec.get_or_insert_default().priority_class_name = Some(PRIORITY_CLASS.into());
}

/// The node's directories, and the Secret that the task needs, if any.
fn volumes(Order { site, task }: &Order, read_only: bool) -> (Vec<Volume>, Vec<VolumeMount>) {
    let of_node = |(volume, mount): (Volume, VolumeMount), path: &str, kind: Option<&str>| {
        let source = HostPathVolumeSource { path: path.into(), type_: kind.map(String::from) };
        (Volume { host_path: Some(source), ..volume }, mount)
    };
    let directory = |name, at, path| of_node(mounted(name, at, Some(read_only)), path, Some("DirectoryOrCreate"));
    let root = |name, at| {
        let mut root = of_node(mounted(name, at, Some(true)), "/", None);
        // Without propagation this pod would keep other pods' volumes mounted after they end.
        root.1.mount_propagation = (!site.has_private_root).then(|| "HostToContainer".into());
        root
    };
    let jail = runs_kubeadm(task).then(|| [root("jail", JAIL), in_memory("copies", &format!("{JAIL}{KUBERNETES}"))]);
    let payload = if let Task::Stage(stage) = task { stage.payload.as_ref() } else { None };
    let ejected =
        payload.and_then(|payload| payload.eject_to.as_deref()).map(|path| directory("ejected", EJECTED, path));
    let secret_name = match task {
        Task::Stage(_) => payload.filter(|it| !it.local).map(|it| revision_secret(&site.set, it.target.revision)),
        Task::Sync(sync) => Some(live_secret(&site.set, &sync.hash)),
        _ => None,
    };
    let secret = secret_name.is_some().then(|| {
        let (volume, mount) = mounted("revision", REVISION, Some(true));
        let source = SecretVolumeSource { secret_name, default_mode: Some(0o400), ..SecretVolumeSource::default() };
        (Volume { secret: Some(source), ..volume }, mount)
    });
    let manifests = directory("manifests", MANIFESTS, &site.paths.manifest_dir);
    let resources = directory("resources", RESOURCES, &site.paths.resource_dir);
    let optional = secret.into_iter().chain(ejected).chain(jail.into_iter().flatten());
    [root("host", HOST), manifests, resources].into_iter().chain(optional).unzip()
}

fn in_memory(name: &str, at: &str) -> (Volume, VolumeMount) {
    let (volume, mount) = mounted(name, at, None);
    let source = EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit: None };
    (Volume { empty_dir: Some(source), ..volume }, mount)
}

/// A volume that has yet to be given a source, and its mount.
fn mounted(name: &str, at: &str, read_only: Option<bool>) -> (Volume, VolumeMount) {
    let mount = VolumeMount { name: name.into(), mount_path: at.into(), read_only, ..VolumeMount::default() };
    (Volume { name: name.into(), ..Volume::default() }, mount)
}

fn confined(user: i64, capabilities: Option<Vec<String>>) -> SecurityContext {
    SecurityContext {
        run_as_user: Some(user),
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(words(&["ALL"])), add: capabilities }),
        ..SecurityContext::default()
    }
}

fn container(name: &str, image: &str, command: &[&str]) -> Container {
    // Any more would not fit a node that is fully requested. Left out, a LimitRange could fill them in.
    let requests = ["cpu", "memory"].map(|name| (name.into(), Quantity("0".into())));
    Container {
        name: name.into(),
        image: Some(image.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        command: Some(words(command)),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        resources: Some(ResourceRequirements { requests: Some(requests.into()), ..ResourceRequirements::default() }),
        ..Container::default()
    }
}

fn spec(site: &Site, containers: Vec<Container>, volumes: Vec<Volume>) -> PodSpec {
    let secrets = site.pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() });
    PodSpec {
        image_pull_secrets: (!site.pull_secrets.is_empty()).then(|| secrets.collect()),
        node_name: Some(site.node.to_string()),
        // The pod network may be what is broken.
        host_network: Some(true),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(1),
        tolerations: Some(vec![Toleration { operator: Some("Exists".into()), ..Toleration::default() }]),
        containers,
        volumes: Some(volumes),
        ..PodSpec::default()
    }
}

fn pod(name: &str, site: &Site, role: Role, spec: PodSpec) -> Pod {
    let metadata = ObjectMeta {
        name: Some(name.into()),
        namespace: Some(site.namespace.clone()),
        labels: Some([(labels::SET.into(), site.set.clone()), (labels::ROLE.into(), role.as_str().into())].into()),
        ..ObjectMeta::default()
    };
    Pod { metadata, spec: Some(spec), status: None }
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Paths;

    pub(super) fn site() -> Site {
        let paths = Paths { manifest_dir: "/m".into(), resource_dir: "/r".into(), ..Paths::default() };
        Site {
            set: "web".into(),
            set_uid: "uid".into(),
            namespace: "ns".into(),
            node: "n1".into(),
            node_ip: None,
            paths,
            pull_secrets: Vec::new(),
            has_private_root: false,
        }
    }

    /// Each task, with its role, whether it may write, and the Secret that it gets.
    fn tasks() -> Vec<(Order, &'static str, bool, Option<&'static str>)> {
        let payload =
            json!({"target": {"revision": 3, "hash": "h"}, "facts": {}, "mayFallBack": true, "pulled": false});
        let gate = json!({
            "minReadySeconds": 0, "deadlineSeconds": 1, "mayFallBack": true, "mayRestartKubelet": true, "image": "i",
        });
        let tasks = [
            (json!({"stage": {"attempt": "a", "payload": payload}}), "stage", true, Some("web-revision-3")),
            (json!({"stage": {"attempt": "a"}}), "stage", true, None),
            (json!({"commit": {"token": "t", "permit": "broken", "gate": gate}}), "commit", true, None),
            (json!({"watch": "t"}), "watchdog", true, None),
            (json!({"prune": {"keep": []}}), "prune", true, None),
            (json!({"sync": {"serial": 1, "hash": "h"}}), "sync", true, Some("web-live-h")),
            (json!({"guard": {}}), "guard", false, None),
            (json!({"audit": {}}), "audit", false, None),
            (json!("survey"), "survey", false, None),
            (json!({"usher": "t"}), "stand-in", true, None),
            (json!({"census": {"nodes": 2, "voters": 3, "outside": 0}}), "census", false, None),
        ];
        let order = |task| Order { site: site(), task: serde_json::from_value(task).unwrap() };
        tasks.into_iter().map(|(task, role, writes, secret)| (order(task), role, writes, secret)).collect()
    }

    #[test]
    fn each_role_gets_its_order_and_only_what_it_needs() {
        for (order, role, writes, secret) in tasks() {
            let pod = json!(for_order("name", &order, "operator:1"));
            let (spec, worker) = (&pod["spec"], &pod["spec"]["containers"][0]);
            assert_eq!(pod["metadata"]["labels"], json!({labels::SET: "web", labels::ROLE: role}));
            assert_eq!(Order::decode(worker["env"][0]["value"].as_str().unwrap()).unwrap(), order);
            assert_eq!(spec["automountServiceAccountToken"], false, "{role}");
            let writable = worker["volumeMounts"].as_array().unwrap().iter().filter(|mount| mount["readOnly"] != true);
            let writable: Vec<&Value> = writable.map(|mount| &mount["mountPath"]).collect();
            assert_eq!(writable, if writes { &[MANIFESTS, RESOURCES][..] } else { &[] }, "{role}");
            assert_eq!(spec["volumes"][3]["secret"]["secretName"].as_str(), secret, "{role}");
            assert_eq!(worker.to_string().contains("NET_ADMIN"), role == "stand-in", "{role}");
            assert_eq!(spec["hostPID"] == true, role == "watchdog", "{role}");
            assert_eq!(worker["securityContext"]["appArmorProfile"].is_object(), role == "watchdog", "{role}");
            assert_eq!(spec["priority"] == 2_000_001_000, role == "watchdog", "{role}");
            assert_eq!(spec["priorityClassName"].is_string(), role == "watchdog", "{role}");
            assert_eq!(worker["resources"], json!({"requests": {"cpu": "0", "memory": "0"}}), "{role}");
            assert_eq!(worker["readinessProbe"].is_object(), role == "guard", "{role}");
            assert_eq!(spec["restartPolicy"] == "OnFailure", ["watchdog", "guard", "audit"].contains(&role), "{role}");
        }
    }
}
