//! The salts that a cluster's hashes have, so that a command arrives at the operator's.

use k8s_openapi::api::core::v1::Secret;
use kube::Client;

use super::Outcome;
use super::bundle::{Bundle, parse};
use super::cluster::{ask, is_forbidden};
use super::wanted::read_input;
use crate::api::ContentHash;
use crate::revision::{Content, Input, InputRef, Recipe, Salt};

/// `None` if the operator has yet to make the namespace's root.
pub(super) async fn in_cluster(client: &Client, recipe: Recipe<'_>) -> Outcome<Option<Salt>> {
    Ok(read(client, recipe, &Salt::secret()).await?.map(|root| Salt::of(recipe, &root)).transpose()?)
}

pub(super) fn in_files(bundle: &Bundle, recipe: Recipe) -> Outcome<Option<Salt>> {
    let secret = Salt::secret();
    let given = bundle.of_kind("Secret").rfind(|document| {
        let metadata = &document.value["metadata"];
        metadata["name"] == *secret.name && metadata["namespace"].as_str().is_none_or(|it| it == recipe.namespace())
    });
    let Some(given) = given else { return Ok(None) };
    // The reader's own message would quote the value.
    let root = parse::<Secret>(given).map_err(|_| format!("{secret}: data must be base64, and stringData text"))?;
    Ok(Some(Salt::of(recipe, &root.into())?))
}

/// Whether `content` is what has been published as `hash`. Only `secret`, which holds that, has its salt.
pub(super) async fn is_published(
    client: &Client,
    recipe: Recipe<'_>,
    content: &Content,
    (hash, secret): (&ContentHash, &InputRef),
) -> Outcome<bool> {
    if content.document.hash() == *hash {
        return Ok(true);
    }
    let stored = match read(client, recipe, secret).await {
        // Content without Secret bytes gets no salt, so the hash has answered for someone who may read no Secret.
        Err(error) if is_forbidden(error.as_ref()) && !content.document.has_secrets() => None,
        other => other?,
    };
    let stored = stored.and_then(|stored| Content::decode(|key| stored.data.get(key).cloned()).ok());
    Ok(stored.is_some_and(|stored| stored.document.is_same_as(&content.document)))
}

async fn read(client: &Client, recipe: Recipe<'_>, secret: &InputRef) -> Outcome<Option<Input>> {
    ask(&format!("read {secret}"), read_input(client.clone(), recipe.namespace(), secret)).await
}
