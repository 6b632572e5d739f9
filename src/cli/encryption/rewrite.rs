//! Having the API server store objects again, with the caller's credentials.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::discovery::ApiGroup;
use kube::{Api, Client, Discovery, ResourceExt};
use serde_json::json;

use super::count;
use crate::api::StaticPodSet;
use crate::cli::cluster::{ask, is_passing};
use crate::cli::view::one_line;
use crate::cli::workload::unless_missing;
use crate::cli::{Outcome, output};
use crate::node::keys::resource::{covers, parts};
use crate::node::keys::{Holding, Role};

const PAGE: u32 = 500;
const AT_ONCE: usize = 16;
/// A stand-in writes with the earlier key for some seconds after its swap.
const ROUNDS: usize = 4;
const TRIES: usize = 30;
const PAUSE: Duration = Duration::from_secs(2);

/// Returns once etcd has no object under a key that only reads.
pub(super) async fn all(client: &Client, set: &StaticPodSet) -> Outcome {
    for round in 0.. {
        let holdings = count(client, set).await?;
        let left: Vec<&Holding> = holdings.iter().filter(|it| it.objects > 0 && it.role != Role::Writes).collect();
        let describe = |it: &Holding| format!("{} {} are stored with {}", it.objects, it.resource, it.key);
        if let Some(lost) = left.iter().find(|it| it.role == Role::Missing) {
            return Err(format!("{}, which the API server lacks; add that key", describe(lost)).into());
        }
        match left.first() {
            None => break,
            Some(first) if round == ROUNDS => {
                return Err(format!(
                    "{} all the same; check that every API server writes with the same key",
                    describe(first)
                )
                .into());
            }
            Some(_) => {}
        }
        let mut totals: BTreeMap<&str, u64> = BTreeMap::new();
        for holding in holdings.iter().filter(|it| left.iter().any(|stale| stale.resource == it.resource)) {
            *totals.entry(&holding.resource).or_default() += holding.objects;
        }
        let served = patiently("list the API's resources", || Discovery::new(client.clone()).run_aggregated()).await?;
        let served: Vec<ApiResource> =
            served.groups().flat_map(ApiGroup::resources_by_stability).map(|(it, _)| it).collect();
        for (name, total) in totals {
            let is_it =
                |it: &&ApiResource| it.plural == parts(name).0 && covers(&format!("{}.{}", it.plural, it.group), name);
            let unserved =
                || format!("etcd has {name} under an old key, and the API does not serve them; turn that API on again");
            one(client, served.iter().find(is_it).ok_or_else(unserved)?, &one_line(name), total).await?;
        }
    }
    Ok(())
}

/// The server stores an object again if it was read with any key but the writer, even for a patch that changes nothing.
async fn one(client: &Client, resource: &ApiResource, name: &str, total: u64) -> Outcome {
    let bar = ProgressBar::new(total).with_prefix(format!("  {name}"));
    bar.set_style(ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len}, {eta} left")?);
    let (everywhere, nothing) = (Api::<DynamicObject>::all_with(client.clone(), resource), Patch::Merge(json!({})));
    let (mut page, parameters) = (ListParams::default().limit(PAGE), PatchParams::default());
    // All names first: a list's token expires in five minutes.
    let mut objects = Vec::new();
    loop {
        let listed = patiently(&format!("list {name}"), || everywhere.list_metadata(&page)).await?;
        objects.extend(listed.iter().map(|object| (object.namespace(), object.name_any())));
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            break;
        }
    }
    bar.set_length(objects.len() as u64);
    let touch = async |(namespace, object): &(Option<String>, String)| {
        let api =
            namespace.as_ref().map_or(everywhere.clone(), |it| Api::namespaced_with(client.clone(), it, resource));
        let doing = format!("rewrite {name} {}/{object}", namespace.as_deref().unwrap_or_default());
        patiently(&doing, || unless_missing(api.patch_metadata(object, &parameters, &nothing))).await?;
        bar.inc(1);
        Outcome::Ok(())
    };
    stream::iter(&objects).map(touch).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    bar.finish();
    if stderr().is_terminal() { Ok(()) } else { output::write(&format!("  rewrote {} {name}\n", objects.len())) }
}

async fn patiently<T, F: Future<Output = kube::Result<T>>>(doing: &str, request: impl Fn() -> F) -> Outcome<T> {
    for _ in 1..TRIES {
        match ask(doing, request()).await {
            Err(error) if is_passing(error.as_ref()) => tokio::time::sleep(PAUSE).await,
            answer => return answer,
        }
    }
    ask(doing, request()).await
}
