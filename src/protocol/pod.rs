//! The pods in which node-side tasks run.

use serde_json::{Value, json};

use super::{Order, Site, Task};
use crate::api::labels::{self, Role};
use crate::api::{ContentHash, Revision};
use crate::node::Layout;

/// The binary's place in the image.
pub const PROGRAM: &str = "/static-pod-operator";
/// The node's root, read-only.
pub const HOST: &str = "/host";
/// Where a stage pod finds the revision's Secret.
pub const REVISION: &str = "/revision";
const MANIFESTS: &str = "/node/manifests";
const RESOURCES: &str = "/node/resources";
/// Often enough that a pod which died three seconds ago is known to the PodDisruptionBudget.
const GUARD_PERIOD_SECONDS: u32 = 2;

/// The node's directories, as such a pod sees them.
pub fn layout(site: &Site) -> Layout {
    Layout { set: site.set.clone(), manifests: MANIFESTS.into(), resources: RESOURCES.into() }
}

/// The name of a revision's Secret.
pub fn revision_secret(set: &str, revision: Revision) -> String {
    format!("{set}-revision-{revision}")
}

/// The name of the Secret that holds one content of the live volumes.
pub fn live_secret(set: &str, hash: &ContentHash) -> String {
    format!("{set}-live-{hash}")
}

/// The pod that carries out `order`.
pub fn for_order(name: &str, order: &Order, image: &str) -> Value {
    let site = &order.site;
    let role = match order.task {
        Task::Stage(_) => Role::Stage,
        Task::Commit(_) => Role::Commit,
        Task::Watch(_) => Role::Watchdog,
        Task::Prune(_) => Role::Prune,
        Task::Guard(_) => Role::Guard,
        Task::Audit(_) => Role::Audit,
        Task::Sync(_) => Role::Sync,
        Task::Survey => Role::Survey,
    };
    let directory =
        |name: &str, path: &str| json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}});
    let is_reader = matches!(role, Role::Guard | Role::Audit | Role::Survey);
    let mut volumes = vec![
        json!({"name": "host", "hostPath": {"path": "/"}}),
        directory("manifests", &site.paths.manifest_dir),
        directory("resources", &site.paths.resource_dir),
    ];
    let mut mounts = vec![
        // Without propagation this pod would keep other pods' volumes mounted after they end.
        json!({"name": "host", "mountPath": HOST, "readOnly": true, "mountPropagation": "HostToContainer"}),
        json!({"name": "manifests", "mountPath": MANIFESTS, "readOnly": is_reader}),
        json!({"name": "resources", "mountPath": RESOURCES, "readOnly": is_reader}),
    ];
    let secret = match &order.task {
        Task::Stage(stage) => stage.payload.as_ref().map(|payload| revision_secret(&site.set, payload.target.revision)),
        Task::Sync(sync) => Some(live_secret(&site.set, &sync.hash)),
        _ => None,
    };
    if let Some(secret) = secret {
        volumes.push(json!({"name": "revision", "secret": {"secretName": secret, "defaultMode": 0o400}}));
        mounts.push(json!({"name": "revision", "mountPath": REVISION, "readOnly": true}));
    }

    let mut container = container(role.as_str(), image, &[PROGRAM, "node", "work"]);
    container["env"] = json!([{"name": Order::VARIABLE, "value": order.encode()}]);
    container["volumeMounts"] = json!(mounts);
    container["securityContext"] = json!({
        "runAsUser": 0,
        "runAsGroup": 0,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"], "add": ["CHOWN", "DAC_OVERRIDE", "FOWNER"]},
        "seLinuxOptions": {"type": "spc_t"},
    });
    let mut pod = pod(name, site, role);
    match role {
        Role::Watchdog => {
            // To find the kubelet and signal it, which the default AppArmor profile forbids.
            pod["spec"]["hostPID"] = json!(true);
            container["securityContext"]["appArmorProfile"] = json!({"type": "Unconfined"});
            pod["spec"]["restartPolicy"] = json!("OnFailure");
            // A static pod passes no admission, which would fill this in.
            pod["spec"]["priority"] = json!(2_000_001_000);
        }
        Role::Guard => {
            container["readinessProbe"] = json!({
                "exec": {"command": [PROGRAM, "node", "check"]},
                "periodSeconds": GUARD_PERIOD_SECONDS,
                "timeoutSeconds": 20,
                "failureThreshold": 1,
            });
        }
        _ => {}
    }
    if matches!(role, Role::Guard | Role::Audit) {
        // It comes back after a reboot without the operator, and stays ended when it has news to report.
        pod["spec"]["restartPolicy"] = json!("OnFailure");
        // It has nothing to finish, and must not linger in the API when its node is dead.
        pod["spec"]["terminationGracePeriodSeconds"] = json!(0);
    }
    pod["spec"]["containers"] = json!([container]);
    pod["spec"]["volumes"] = json!(volumes);
    pod
}

/// A pod that makes the kubelet pull `images` (those marked even if present), with the node's credentials.
/// An image may hold no shell, so each container runs a copy of this program, which exits at once.
pub fn for_pull(name: &str, site: &Site, images: &[(&str, bool)], image: &str) -> Value {
    const COPY: &str = "/staticpod/program";
    let restricted = |mut container: Value| {
        container["volumeMounts"] = json!([{"name": "program", "mountPath": "/staticpod"}]);
        container["securityContext"] =
            json!({"runAsUser": 65532, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        container
    };
    let pulls = images.iter().enumerate().map(|(index, (wanted, always))| {
        let mut container = restricted(container(&format!("image-{index}"), wanted, &[COPY, "--version"]));
        container["imagePullPolicy"] = json!(if *always { "Always" } else { "IfNotPresent" });
        container
    });
    let mut pod = pod(name, site, Role::Pull);
    pod["spec"]["initContainers"] =
        json!([restricted(container("copy", image, &[PROGRAM, "node", "copy-self", COPY]))]);
    pod["spec"]["containers"] = pulls.collect();
    pod["spec"]["volumes"] = json!([{"name": "program", "emptyDir": {}}]);
    pod
}

fn container(name: &str, image: &str, command: &[&str]) -> Value {
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {"requests": {"cpu": "5m", "memory": "16Mi"}},
    })
}

fn pod(name: &str, site: &Site, role: Role) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": site.namespace,
            "labels": {labels::SET: site.set, labels::ROLE: role.as_str()},
        },
        "spec": {
            "nodeName": site.node,
            // The pod network may be what is broken.
            "hostNetwork": true,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
        },
    })
}
