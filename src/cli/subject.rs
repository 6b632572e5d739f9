//! An object of any of the three kinds, for the commands that only look.

use kube::api::ListParams;
use kube::{Api, Client};

use super::cluster::{ask, is_forbidden};
use super::view::status::Overview;
use super::workload::{self, Workload, unless_missing};
use super::{Outcome, view};
use crate::api::{ControlPlaneSet, crd};

pub(super) enum Subject {
    Workload(Workload),
    Machines(Box<ControlPlaneSet>),
}

impl Subject {
    pub async fn report(&self, client: &Client) -> Outcome<Overview> {
        match self {
            Self::Workload(workload) => workload.report(client).await,
            Self::Machines(set) => Ok(view::machines::report(set)),
        }
    }
}

/// The name in `cps/NAME`, however kubectl would let the kind be written.
pub(super) fn control_plane_name(given: &str) -> Option<&str> {
    let (word, name) = given.split_once('/')?;
    let word = word.trim_end_matches(".staticpod.dev").to_lowercase();
    ["cps", "controlplaneset", "controlplanesets"].contains(&word.as_str()).then_some(name)
}

/// Someone who may read only sets is not stopped by a kind that they did not ask for.
fn unless_hidden<T>(answer: Outcome<Option<T>>) -> Outcome<Option<T>> {
    answer.or_else(|error| if is_forbidden(error.as_ref()) { Ok(None) } else { Err(error) })
}

/// Reads `NAME` or `KIND/NAME`. A bare name means a ControlPlaneSet only if nothing else has it.
pub(super) async fn look_up(client: &Client, given: &str) -> Outcome<Option<Subject>> {
    let sets = Api::<ControlPlaneSet>::all(client.clone());
    let read = async |name: &str| ask(&format!("read {name}"), unless_missing(sets.get(name))).await;
    let set = match control_plane_name(given).filter(|name| crd::is_valid_name(name)) {
        Some(name) => read(name).await?,
        None => match workload::look_up(client, given).await? {
            None if !given.contains('/') => unless_hidden(read(given).await)?,
            found => return Ok(found.map(Subject::Workload)),
        },
    };
    Ok(set.map(|set| Subject::Machines(Box::new(set))))
}

/// The one that is named, or else all of them.
pub(super) async fn chosen(client: &Client, given: Option<&str>) -> Outcome<Vec<Subject>> {
    if let Some(given) = given {
        return Ok(vec![look_up(client, given).await?.ok_or_else(|| workload::missing(given))?]);
    }
    let workloads = workload::all(client).await?.into_iter().map(Subject::Workload);
    let sets = Api::<ControlPlaneSet>::all(client.clone());
    let listed =
        unless_hidden(ask("list the ControlPlaneSets", unless_missing(sets.list(&ListParams::default()))).await)?;
    Ok(workloads.chain(listed.into_iter().flatten().map(|set| Subject::Machines(Box::new(set)))).collect())
}
