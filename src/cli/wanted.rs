//! The content that a workload asks for now, assembled as the operator assembles it.

use std::collections::BTreeMap;
use std::sync::Once;

use kube::Client;
use serde_json::Value;

use super::bundle::Bundle;
use super::cluster::ask;
use super::{Outcome, output, salting};
use crate::api::conditions::CONFIG_OBSERVATION_DEGRADED;
use crate::api::{ContentHash, InputSpec, ManagementState, ObjectRef};
use crate::common::revisions::{InputObject, input_query, source_query};
use crate::engine::{Filter, Trouble};
use crate::revision::{
    Gap, Held, Input, InputKind, InputRef, Observed, Recipe, assemble, assemble_live, inputs_of, is_optional,
    live_secret,
};
use crate::runtime::{self, discover};

pub(super) type Inputs = BTreeMap<InputRef, Input>;

/// Adds the ConfigMaps and Secrets that `inputs` lacks and the cluster has.
pub(super) async fn complete(client: &Client, recipe: Recipe<'_>, inputs: &mut Inputs) -> Outcome {
    for object in inputs_of(recipe) {
        if !inputs.contains_key(&object) {
            let found = ask(&format!("read {object}"), read_input(client.clone(), recipe.namespace(), &object)).await?;
            inputs.extend(found.map(|input| (object, input)));
        }
    }
    Ok(())
}

/// The last good values, which `hash`, from a status, names.
pub(super) async fn recorded(client: &Client, recipe: Recipe<'_>, hash: Option<&ContentHash>) -> Outcome<Observed> {
    let Some(secret) = hash.map(|hash| recipe.observed_secret(hash)) else { return Ok(Observed::NOTHING) };
    let stored = ask(&format!("read {secret}"), read_input(client.clone(), recipe.namespace(), &secret)).await?;
    Ok(stored.as_ref().map(Observed::decode).unwrap_or_default())
}

/// The values of `spec.inputs`. An object in the files stands in for the cluster's.
pub(super) async fn observe(
    client: Option<&Client>,
    bundle: Option<&Bundle>,
    recipe: Recipe<'_>,
    last: &Observed,
) -> Outcome<Observed> {
    let mut values = Vec::new();
    for (index, input) in recipe.inputs.iter().enumerate() {
        if let Some((field, problem)) = input.fault() {
            return Err(format!("spec.inputs[{index}]{field}: {problem}").into());
        }
        let object = match (input.source(), client) {
            (Some(source), _) if let Some(given) = bundle.and_then(|bundle| bundle.object(&source)) => Some(given),
            (Some(source), Some(client)) => read(client, &source).await?,
            _ => None,
        };
        values.extend(value(recipe, input, object.as_ref(), last)?.map(|held| (input.name.clone(), held)));
    }
    Ok(values.into_iter().collect())
}

fn value(recipe: Recipe, input: &InputSpec, object: Option<&Value>, last: &Observed) -> Outcome<Option<Held>> {
    let last_good = last.last_good(input);
    match Held::renew(input, object, last_good) {
        Ok(held) => Ok(Some(held)),
        Err(_) if last_good.is_some() => Ok(last_good.cloned()),
        Err(Gap::Missing(_)) if is_optional(recipe, input) => Ok(None),
        Err(Gap::Missing(problem) | Gap::Unusable(problem)) => Err(NoValue(input.name.clone(), problem).into()),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("input {0} has no value: {1}")]
struct NoValue(String, String);

async fn read(client: &Client, source: &ObjectRef) -> Outcome<Option<Value>> {
    let doing = format!("read {source}");
    let query = source_query(source).only(Filter::Get(source.name.clone()));
    match ask(&doing, discover(client, &query)).await? {
        Ok(resource) => {
            let found = ask(&doing, runtime::read(client.clone(), &query, &resource)).await?;
            Ok(found.typed::<InputObject>().get(&source.name).map(|object| object.0.clone()))
        }
        Err(Trouble::Unreadable(problem)) => Err(format!("cannot {doing}: {problem}").into()),
        Err(_) => Ok(None),
    }
}

/// `None` if the object does not exist.
pub(super) async fn read_input(client: Client, namespace: &str, object: &InputRef) -> kube::Result<Option<Input>> {
    let query = input_query::<Input>(namespace, object);
    Ok(runtime::read(client, &query, &query.resource()).await?.typed().get(&object.name).cloned())
}

/// Whether the inputs hold something that the status does not describe yet.
pub(super) async fn is_unpublished(client: &Client, recipe: Recipe<'_>) -> Outcome<bool> {
    static TOLD: Once = Once::new();
    if recipe.management_state != ManagementState::Managed {
        return Ok(false);
    }
    let read = async {
        let (published, mut inputs) = (recipe.publication, Inputs::new());
        complete(client, recipe, &mut inputs).await?;
        let last = recorded(client, recipe, published.inputs_hash.as_ref()).await?;
        // What the operator cannot read is not about to be published, whether or not we can.
        let is_blind = recipe
            .subject
            .condition(CONFIG_OBSERVATION_DEGRADED)
            .is_some_and(|said| said.is_true() && said.reason != "InputMissing");
        match if is_blind { Ok(last) } else { observe(Some(client), None, recipe, &last).await } {
            Err(error) if error.is::<NoValue>() => Ok((Observed::NOTHING, inputs)),
            other => other.map(|observed| (observed, inputs)),
        }
    };
    let compare = async {
        let (observed, inputs) = read.await?;
        is_new(client, recipe.with(&observed), &inputs).await
    };
    match Box::pin(compare).await {
        // Those who may only view a set still get its status.
        Err(error) if super::cluster::is_forbidden(error.as_ref()) => {
            TOLD.call_once(|| output::tell("note", &format!("a very recent edit of an input may not show: {error}")));
            Ok(false)
        }
        other => other,
    }
}

async fn is_new(client: &Client, recipe: Recipe<'_>, inputs: &Inputs) -> Outcome<bool> {
    let (published, mut wanted) = (recipe.publication, Vec::new());
    if recipe.pinned_revision.is_none() {
        let secret = published.latest_available_revision.map(|latest| recipe.revision_secret(latest));
        wanted.push((assemble(recipe, &|object| inputs.get(object)), published.latest_hash.as_ref().zip(secret)));
    }
    if !recipe.live_volumes.is_empty() {
        let secret = |hash| InputRef { kind: InputKind::Secret, name: live_secret(recipe.name(), hash) };
        let live = published.live.as_ref().map(|live| (&live.hash, secret(&live.hash)));
        wanted.push((assemble_live(recipe, &|object| inputs.get(object)), live));
    }
    for pair in wanted {
        let (Ok(content), Some((hash, secret))) = pair else { return Ok(true) };
        if !salting::is_published(client, recipe, &content, (hash, &secret)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
