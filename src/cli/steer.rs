//! `rollback`, `restart`, `pause` and `resume`. Each is one edit of the spec.

use serde_json::json;

use super::cluster::Connection;
use super::view::history::Fate;
use super::view::status::RolloutState;
use super::workload::{self, Workload};
use super::{Outcome, encryption, history, output, program};
use crate::api::conditions::REVISION_CONTROLLER_DEGRADED;
use crate::api::{ManagementState, Moment, NodeStatus, Refusal, Revision, SetbackReason, StaticPodSet};

#[derive(clap::Args)]
pub(super) struct Named {
    /// NAME or KIND/NAME
    set: String,
    #[command(flatten)]
    target: Connection,
}

#[derive(clap::Args)]
pub(super) struct Rollback {
    /// The revision; by default the newest that completed and differs from the latest
    #[arg(long, visible_alias = "to-revision", value_name = "N", value_parser = history::revision)]
    to: Option<Revision>,
    /// Go back even to a revision that failed, or past one made under `fallback.policy: Never`; nodes still refuse to lose
    /// an encryption key
    #[arg(long)]
    force: bool,
    /// End a rollback: follow the template and its inputs again
    #[arg(long, conflicts_with_all = ["to", "force"])]
    unpin: bool,
    #[command(flatten)]
    named: Named,
}

pub(super) async fn rollback(options: Rollback) -> Outcome {
    let client = options.named.target.connect().await?;
    let workload = workload::find(&client, &options.named.set).await?;
    let (name, ledger) = (workload.name(), workload.ledger());
    if options.unpin {
        workload.edit(&client, workload.pin(None)).await?;
        return output::write(&format!("{name} follows its template and inputs\n"));
    }
    // The default would be the very content that the first rollback left.
    if let (None, Some(pinned)) = (options.to, ledger.pinned) {
        return Err(format!("{name} is already pinned to revision {pinned}; choose another with --to").into());
    }
    let kept = workload.revisions(&client).await?;
    let to = options.to.or_else(|| ledger.last_good(&kept));
    let to =
        to.ok_or(format!("{name} keeps no other revision that completed; see its history, and choose with --to"))?;
    let content = history::content(&kept, to)?;
    // An edit that is refused, or only a moment old, has made no revision. What is to be undone may be that edit,
    // and then the latest revision is the good one.
    if let (None, Some(latest)) = (options.to, ledger.latest)
        && ledger.outcome(latest) == Fate::Completed
        && let state @ (RolloutState::Pending | RolloutState::Blocked) = workload.report(&client).await?.state
    {
        return Err(format!(
            "{name} is {state:?}, and its nodes still run revision {latest}, which completed; \
             pass --to {latest} to stay there, or --to {to} to go further back"
        )
        .into());
    }
    if !options.force {
        if let Some(one_way) = ledger.one_way.filter(|one_way| to < *one_way) {
            return Err(format!(
                "revision {one_way} was made under fallback.policy: Never, so its change may be impossible to undo; \
                 pass --force to go back to {to} all the same"
            )
            .into());
        }
        if ledger.outcome(to) == Fate::Failed {
            return Err(format!("revision {to} failed; pass --force to go to it all the same").into());
        }
        if let Workload::Set(set) = &workload
            && let Some(loss) = encryption::loss(&client, set, &kept, content).await
        {
            return Err(format!("revision {to} {loss}").into());
        }
    }
    workload.edit(&client, workload.pin(Some(to))).await?;
    output::write(&format!("{name} is pinned to the content of revision {to}\n"))?;
    let (program, given) = (program(), &options.named.set);
    output::tell("note", &format!("edits have no effect until `{program} rollback {given} --unpin`"));
    if workload.is_paused() == Some(true) {
        output::tell("note", &format!("no node changes until `{program} resume {given}`"));
    }
    if matches!(&workload, Workload::Set(set) if !set.spec.rollout.canary.is_empty() || !set.spec.rollout.windows.is_empty())
    {
        output::tell(
            "note",
            &format!("like any revision it heeds the canary and the windows, until `{program} promote {given} --now`"),
        );
    }
    Ok(())
}

pub(super) async fn restart(options: Named) -> Outcome {
    let client = options.target.connect().await?;
    let workload = workload::find(&client, &options.set).await?;
    let (name, program) = (workload.name(), program());
    // The restart would otherwise come as a surprise, whenever it is managed again.
    if let state @ (ManagementState::Unmanaged | ManagementState::Removed) = workload.recipe().management_state {
        return Err(format!("{name} is {state:?}, so it would not restart; set spec.managementState to Managed").into());
    }
    if let Some(pinned) = workload.ledger().pinned {
        let fix = format!("correct its template, then run `{program} rollback {} --unpin`", options.set);
        return Err(format!("{name} is pinned to revision {pinned}, so it would not restart; {fix}").into());
    }
    if workload.is_paused() == Some(true) {
        return Err(format!("{name} is paused, so it would not restart; run `{program} resume {}`", options.set).into());
    }
    if let Workload::Set(set) = &workload
        && let Some(obstacle) = restart_obstacle(set)
    {
        return Err(format!("{name} would not restart: {obstacle}").into());
    }
    workload.edit(&client, json!({"forceRedeploymentReason": format!("restarted at {}", Moment::now())})).await?;
    output::write(&format!("{name} is restarting\n"))
}

/// What would refuse the restart, now or once it came to some node.
fn restart_obstacle(set: &StaticPodSet) -> Option<String> {
    let (status, rollout) = (set.status(), &set.spec.rollout);
    let members: Vec<_> = status.members().filter(|entry| !rollout.skip_nodes.contains(&entry.node_name)).collect();
    let refusal = |entry: &&NodeStatus| {
        let setback = entry.installation.attempt.as_ref().and_then(|attempt| attempt.setback.as_ref());
        // A new revision is just what a node that is ahead waits for.
        let setback = setback.filter(|setback| setback.reason != SetbackReason::Refused(Refusal::Ahead));
        let refused = setback.filter(|setback| setback.reason.is_preflight()).map(|setback| setback.message.clone());
        let drift =
            entry.guarding.drift.as_ref().filter(|drift| drift.manifest.is_some() && !drift.passes(set.spec.drift));
        Some(format!("{}: {}", entry.node_name, refused.or(drift.map(|drift| drift.message.clone()))?))
    };
    let is_refused =
        status.condition(REVISION_CONTROLLER_DEGRADED).filter(|said| said.is_refusal() && set.is_assigned());
    let count = status.members().count();
    match is_refused {
        Some(said) => Some(said.message.clone()),
        None if set.spec.management_state == ManagementState::Removed => Some("it is being removed".into()),
        None if !set.is_assigned() => None,
        None if members.is_empty() => Some("no Node matches spec.nodeSelector and is outside skipNodes".into()),
        None if rollout.max_updated == Some(0) => Some("spec.rollout.maxUpdated is 0; raise or unset it".into()),
        None if rollout.floor(count) >= count => {
            let fix = "add a node, or lower it if no quorum needs that many";
            Some(format!("spec.rollout.minAvailable lets none of its {count} pods stop; {fix}"))
        }
        None => members.iter().find_map(refusal),
    }
}

pub(super) async fn set_paused(options: Named, paused: bool) -> Outcome {
    let client = options.target.connect().await?;
    let workload = workload::find(&client, &options.set).await?;
    let said = match (workload.is_paused(), paused) {
        (None, _) => return Err(format!("{} is of a kind that cannot be paused", workload.address()).into()),
        (Some(true), true) => "was already paused",
        (Some(false), false) => "was not paused",
        (_, true) => "is paused; a node that is being updated will finish",
        (_, false) => "is resumed",
    };
    workload.edit(&client, json!({"rollout": {"paused": paused}})).await?;
    output::write(&format!("{} {said}\n", workload.name()))
}
