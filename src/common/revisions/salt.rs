//! Giving content that has Secret bytes its salt, and making the namespace's root for that.

use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

use super::{Lookup, Published, Publisher, Revisioned};
use crate::common::SECRETS;
use crate::engine::Plan;
use crate::revision::{Content, Salt};

/// The subject's salt, once the cache shows the root. Of two plans that create it, only the cache can say which won.
pub(super) fn salt<R: Publisher>(seen: &R::Snapshot, plan: &mut Plan<R>) -> Result<Salt, Published> {
    let (recipe, secret) = (seen.recipe(), Salt::secret());
    match seen.stored().inputs.get(&secret) {
        Some(Lookup::Found(root)) => return Salt::of(recipe, root).map_err(Published::Invalid),
        Some(Lookup::Unread) => {}
        _ if plan.creates(&SECRETS, &secret.name) => {}
        _ => {
            let data = Salt::new_root(&seen.stored().seed, recipe.namespace());
            let data: Map<String, Value> =
                data.into_iter().map(|(key, bytes)| (key, json!(ByteString(bytes)))).collect();
            // With no owner and no subject's label, it outlives every subject.
            let root = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": secret.name, "namespace": recipe.namespace()},
                "type": "staticpod.dev/salt",
                "immutable": true,
                "data": data,
            });
            plan.create(&SECRETS, root);
        }
    }
    Err(Published::Pending)
}

/// `content`, ready to have its hash published.
pub fn salted<R: Publisher>(seen: &R::Snapshot, plan: &mut Plan<R>, content: Content) -> Result<Content, Published> {
    if content.document.has_secrets() { Ok(content.salted(&salt(seen, plan)?)) } else { Ok(content) }
}

/// As [`salted`], but content that is the latest revision's keeps that one's salt, or its lack of one. So neither an
/// upgrade nor a new root makes a revision.
pub(super) fn as_revision<R: Publisher>(
    seen: &R::Snapshot,
    plan: &mut Plan<R>,
    content: Content,
) -> Result<Content, Published> {
    let published = seen.recipe().publication;
    let is_latest = |content: &Content| Some(content.document.hash()) == published.latest_hash;
    let anew = salted(seen, plan, content.clone());
    if let Some(latest) = latest_if_same(seen, &content) {
        return Ok(latest.clone());
    } else if is_latest(&content) {
        return Ok(content);
    }
    let is_unread = published.latest_available_revision.is_some_and(|latest| seen.stored().is_unread(latest));
    anew.and_then(|anew| if is_unread && !is_latest(&anew) { Err(Published::Pending) } else { Ok(anew) })
}

/// The latest revision, if it differs from `content` in nothing but its salt.
pub(super) fn latest_if_same<'a>(seen: &'a impl Revisioned, content: &Content) -> Option<&'a Content> {
    let latest = seen.stored().content(seen.recipe().publication.latest_available_revision?)?;
    latest.document.is_same_as(&content.document).then_some(latest)
}
