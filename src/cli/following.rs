//! Waiting for a set, as one step of a longer command. The API server may be what is rolling.

use std::time::{Duration, Instant};

use kube::Client;

use super::cluster::is_forbidden;
use super::view::status::{Overview, RolloutState};
use super::watch::SECOND_THOUGHTS;
use super::workload::{self, Workload};
use super::{Outcome, output};
use crate::api::{NodeStatus, StaticPodSet};
use crate::text;

const PACE: Duration = Duration::from_millis(500);

/// Returns the set once it is Complete.
pub(super) async fn complete(client: &Client, name: &str) -> Outcome<StaticPodSet> {
    until(client, name, |_| Ok(true)).await
}

/// Returns the set once it is Complete and `is_done`, and prints what changes meanwhile. Ends with an error at anything that
/// takes a person.
pub(super) async fn until(
    client: &Client,
    name: &str,
    is_done: impl Fn(&StaticPodSet) -> Outcome<bool>,
) -> Outcome<StaticPodSet> {
    let (mut shown, mut stuck_since, mut last_error): (Option<Overview>, _, _) = (None, None, String::new());
    loop {
        match look(client, name).await {
            Ok(None) => return Err(format!("{name} has been deleted").into()),
            Ok(Some((set, report))) => {
                let is_over = is_done(&set)? && report.state == RolloutState::Complete;
                // The problems may be what the command is there to mend. Those that stop it are in its error.
                let rows = Overview { problems: Vec::new(), ..report.clone() };
                if report.state != RolloutState::Pending && (shown.is_some() || report.state != RolloutState::Complete)
                {
                    rows.news(shown.as_ref()).iter().try_for_each(|line| output::write(&format!("  {line}\n")))?;
                    shown = Some(rows);
                }
                if is_over {
                    return Ok(set);
                }
                let obstacle = obstacle(&set, &report);
                stuck_since = obstacle.as_ref().map(|_| stuck_since.unwrap_or_else(Instant::now));
                if let Some(obstacle) =
                    obstacle.filter(|_| stuck_since.is_some_and(|since| since.elapsed() >= SECOND_THOUGHTS))
                {
                    return Err(obstacle.into());
                }
            }
            Err(error) if is_forbidden(error.as_ref()) => return Err(error),
            Err(error) if std::mem::replace(&mut last_error, error.to_string()) != last_error => {
                output::tell("note", &format!("{error}; trying again"));
            }
            Err(_) => {}
        }
        tokio::time::sleep(PACE).await;
    }
}

async fn look(client: &Client, name: &str) -> Outcome<Option<(StaticPodSet, Overview)>> {
    let Some(Workload::Set(set)) = workload::look_up(client, &format!("sps/{name}")).await? else { return Ok(None) };
    let report = Workload::Set(set.clone()).report(client).await?;
    Ok(Some((*set, report)))
}

fn obstacle(set: &StaticPodSet, report: &Overview) -> Option<String> {
    let refusal = |entry: &NodeStatus| {
        let setback = entry.installation.attempt.as_ref()?.setback.as_ref().filter(|it| it.reason.is_preflight())?;
        Some(format!("{} is refused by {}: {}", set.name(), entry.node_name, setback.message))
    };
    match report.state {
        RolloutState::Halted | RolloutState::Blocked | RolloutState::Paused => {
            Some(text::list([&report.headline(false)].into_iter().chain(&report.problems), "\n", 3))
        }
        RolloutState::RollingOut => set.status().members().find_map(refusal),
        RolloutState::Pending | RolloutState::Complete => None,
    }
}

/// What would keep an edit from some node.
pub(super) fn brake(set: &StaticPodSet) -> Option<String> {
    let rollout = &set.spec.rollout;
    let brakes = [
        ("paused", rollout.paused),
        ("maxUpdated", rollout.max_updated.is_some()),
        ("canary", !rollout.canary.is_empty()),
        ("skipNodes", !rollout.skip_nodes.is_empty()),
        ("pinnedRevision", rollout.pinned_revision.is_some()),
    ];
    if set.spec.management_state != crate::api::ManagementState::Managed {
        return Some("set spec.managementState to Managed first".into());
    }
    let (field, _) = brakes.iter().find(|(_, is_on)| *is_on)?;
    Some(format!("spec.rollout.{field} would hold nodes back; unset it first"))
}
