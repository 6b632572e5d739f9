//! `eject`: hand a pod back, so that it needs nothing of the operator's.
//!
//! The operator does the work, as a rollout followed by a removal that leaves the pods. So this can be interrupted at
//! any point, and run again.

use std::path::Path;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;

use super::cluster::{Connection, ask, get_set, set_name, unless_done};
use super::view::status::RolloutState;
use super::workload::Workload;
use super::{Outcome, following, output, program, status, watch};
use crate::api::conditions::KUBEADM_UPGRADEABLE;
use crate::api::{ManagementState, StaticPodSet, labels};
use crate::kubeadm::Component;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The StaticPodSet's name
    set: String,
    /// The directory on each node for the pod's files; by default /etc/kubernetes/SET
    #[arg(long, value_name = "DIR")]
    dir: Option<String>,
    /// Go ahead even if the next `kubeadm upgrade` would lose a flag, a variable or a mount
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    target: Connection,
}

pub(super) async fn run(options: Options) -> Outcome {
    let client = options.target.connect().await?;
    let name = set_name(&options.set);
    let set = get_set(&client, name).await?;
    let workload = Workload::Set(Box::new(set.clone()));
    if set.spec.eject_to.is_none() {
        let report = workload.report(&client).await?;
        if let Some(obstacle) = obstacle(&set, options.force) {
            return Err(format!("cannot eject {name}: {obstacle}").into());
        } else if report.state != RolloutState::Complete {
            return Err(format!("cannot eject a set that is not Complete. {}", report.headline(false)).into());
        }
    }
    let resources = Path::new(&set.spec.paths.resource_dir);
    let usual = || resources.with_file_name(name).display().to_string();
    let place = options.dir.clone().or(set.spec.eject_to.clone()).unwrap_or_else(usual);
    if [resources, Path::new(&set.spec.paths.manifest_dir)].iter().any(|taken| Path::new(&place).starts_with(taken)) {
        return Err(format!("{place} is the operator's or the kubelet's; choose another directory with --dir").into());
    }
    workload.edit(&client, json!({"ejectTo": place, "managementState": ManagementState::Removed})).await?;

    let ejecting = Workload::Set(Box::new(get_set(&client, name).await?));
    let following = status::Options::following(ejecting.address(), options.target);
    watch::follow(&client, &following, vec![ejecting.report(&client).await?]).await.map_err(|error| {
        let patch = json!({"spec": {"ejectTo": null, "managementState": ManagementState::Managed}});
        let undo = format!("call it off with: kubectl patch sps {name} --type=merge -p '{patch}'");
        format!("{error}; run `{} eject {name}` again to go on, or {undo}", program())
    })?;
    let sets = Api::<StaticPodSet>::all(client.clone());
    ask(&format!("delete set {name}"), unless_done(404, sets.delete(name, &DeleteParams::default()))).await?;
    // They would be collected, but only some time after this has said that they are gone.
    let (secrets, owned) =
        (Api::<Secret>::namespaced(client, set.operand_namespace()), format!("{}={name}", labels::SET));
    let (how, which) = (DeleteParams::default(), ListParams::default().labels(&owned));
    ask("delete the set's revisions", secrets.delete_collection(&how, &which)).await?;

    if Component::of(&set).is_some()
        && set.spec.overlay.as_ref().is_none_or(|it| !it.patch.is_null() || !it.remove_flags.is_empty())
    {
        output::tell(
            "note",
            "kubeadm keeps the flags, variables and mounts that were added; its next upgrade undoes any other change",
        );
    }
    let has_files =
        !crate::revision::inputs_of(&set).is_empty() || set.spec.inputs.iter().any(|input| input.copy.is_some());
    let files = if has_files {
        format!("; its files are in {place}, which a node that joins needs a copy of")
    } else {
        String::new()
    };
    output::write(&crate::text::printable(&format!("{name} is ejected, and its set is deleted{files}\n")))
}

/// What would keep the ejection from some node, or make it lose something.
fn obstacle(set: &StaticPodSet, force: bool) -> Option<String> {
    if let Some(brake) = following::brake(set) {
        return Some(brake);
    }
    let losses = set.status().condition(KUBEADM_UPGRADEABLE).filter(|said| !said.is_true() && !force)?;
    Some(format!(
        "{}\nWithout the set, that would be lost for good; pass --force to eject all the same",
        losses.message
    ))
}
