//! Making the wanted content the latest revision.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::admit::admit;
use super::observe::Values;
use super::quiet::is_quiet;
use super::salt::{as_revision, latest_if_same};
use super::{Drafts, Lookup, Published, Publisher, Revisioned, input_query};
use crate::api::conditions::REVISION_CONTROLLER_PROGRESSING;
use crate::api::{Revision, labels};
use crate::common::{SECRETS, immutable_secret};
use crate::engine::{Check, Plan, Snapshot};
use crate::manifest::Invalid;
use crate::revision::{Content, Document, Find, Input, InputRef, assemble, inputs_by_liveness};
use crate::text;

/// The status reconciler takes milliseconds. If it is stuck, revisions go on without it.
const FOLD_PATIENCE: Duration = Duration::from_secs(5);

/// Also returns the latest revision's content, if that is what is wanted, since the cache may not have it yet.
pub(super) fn publish<R: Publisher>(
    seen: &R::Snapshot,
    values: Option<&Values>,
    memory: &Drafts,
    plan: &mut Plan<R>,
) -> (Published, Option<Content>) {
    let content = match wanted(seen, values, plan) {
        Ok(content) => content,
        Err(outcome) => return (outcome, None),
    };
    let hash = content.document.hash();
    let latest = plan.publication().latest_available_revision;

    if let Some(latest) = latest.filter(|_| plan.publication().latest_hash.as_ref() == Some(&hash)) {
        match seen.stored().revisions.get(&latest) {
            // Deleted, or not in the cache yet. The same number is right either way.
            None if seen.stored().highest_taken < Some(latest) => create(seen, plan, latest, &content),
            None => return (store_anew(seen, plan, &content), None),
            Some(stored) => {
                if let Some(Err(error)) = &stored.content {
                    return (Published::Invalid(format!("revision {latest} cannot be read: {error}")), None);
                }
            }
        }
        return (Published::Yes, Some(content));
    }
    // Created by an earlier plan, which leaves publishing to this one: only the cache can say what a name holds.
    let mut unpublished = seen.stored().revisions.values().rev().take_while(|stored| Some(stored.mark.number) > latest);
    if let Some(mark) = unpublished.find(|stored| stored.mark.hash == hash).map(|stored| &stored.mark) {
        if !announce(seen, plan, mark.number) {
            return (Published::Pending, None);
        }
        plan.publication().latest_available_revision = Some(mark.number);
        plan.publication().latest_hash = Some(hash);
        if mark.one_way || seen.recipe().is_one_way {
            plan.publication().one_way_revision = Some(mark.number);
        }
        let before = latest.and_then(|latest| seen.stored().content(latest)).map(|before| &before.document);
        plan.event(
            "RevisionCreated",
            &format!("revision {}: {}", mark.number, changes(seen, before, &content.document)),
        );
        return (Published::Yes, Some(content));
    }
    // A pinned revision was admitted when it was made, and a rollback must not depend on a webhook.
    if seen.recipe().pinned_revision.is_none() {
        if let Err(outcome) = admit(seen, memory, plan, &content) {
            return (outcome, None);
        }
        if latest.is_some() && !is_quiet(seen, memory, plan) {
            announce(seen, plan, Revision::after(latest.max(seen.stored().highest_taken)));
            return (Published::Pending, None);
        }
    }
    (store_anew(seen, plan, &content), None)
}

/// Says that a revision is coming, and returns whether it may be published. An edit to an input changes no
/// generation, so a new number beside the last rollout's `Progressing=False` would look like a finished rollout.
fn announce<R: Publisher>(seen: &R::Snapshot, plan: &mut Plan<R>, number: Revision) -> bool {
    plan.condition(REVISION_CONTROLLER_PROGRESSING, true, "Publishing", &format!("making revision {number}"));
    let (observation, since) = (seen.observation(), seen.recipe().publication.publishing_since);
    plan.publication().publishing_since.get_or_insert(seen.now());
    observation.observed_generation != seen.subject().metadata().generation
        || since.is_some_and(|since| observation.in_progress || plan.is_due(since + FOLD_PATIENCE))
}

fn store_anew<R: Publisher>(seen: &R::Snapshot, plan: &mut Plan<R>, content: &Content) -> Published {
    if seen.recipe().pinned_revision.is_none() {
        confirm_inputs(seen, plan, false);
    }
    let (latest, hash) = (plan.publication().latest_available_revision, content.document.hash());
    if let Some(stored) =
        seen.stored().revisions.values().find(|stored| Some(stored.mark.number) > latest && stored.mark.hash == hash)
    {
        // The latest revision's Secret is lost and its name cannot be trusted, so this one takes over.
        plan.publication().latest_available_revision = Some(stored.mark.number);
    } else {
        let number = Revision::after(latest.max(seen.stored().highest_taken));
        announce(seen, plan, number);
        create(seen, plan, number, content);
    }
    Published::Pending
}

fn found<'a>(seen: &'a impl Revisioned, input: &InputRef) -> Option<&'a Input> {
    if let Some(Lookup::Found(found)) = seen.stored().inputs.get(input) { Some(found) } else { None }
}

/// With a cache that is behind on an input, a plan would publish old content as new.
pub fn confirm_inputs<R: Publisher>(seen: &R::Snapshot, plan: &mut Plan<R>, live: bool) {
    for object in inputs_by_liveness(seen.recipe(), live) {
        let version = found(seen, &object).map(|input| input.resource_version.clone());
        plan.confirm(is_at(seen.recipe().namespace(), &object, version));
    }
}

/// That the object has this resource version, or with `None` does not exist.
pub(super) fn is_at(namespace: &str, object: &InputRef, version: Option<String>) -> Check {
    let claim = format!("{object} {}", if version.is_some() { "is unchanged" } else { "does not exist" });
    Check::new(format!("read {object}"), claim, [input_query::<Input>(namespace, object)], move |found| {
        found.all::<Input>().next().map(|input| &input.resource_version) == version.as_ref()
    })
}

/// Assembles the live volumes, or everything else.
pub fn gather<R: Publisher>(
    seen: &R::Snapshot,
    plan: &mut Plan<R>,
    live: bool,
    assemble: impl Fn(&Find) -> Result<Content, Invalid>,
) -> Result<Content, Published> {
    let inputs = inputs_by_liveness(seen.recipe(), live);
    if inputs.iter().any(|input| matches!(seen.stored().inputs.get(input), Some(Lookup::Unread))) {
        return Err(Published::Pending);
    }
    assemble(&|input| found(seen, input)).map_err(|invalid| {
        refuse(seen, plan, invalid.to_string(), inputs.into_iter().filter(|input| found(seen, input).is_none()))
    })
}

/// No spec is blocked on the word of a cache alone.
fn refuse<R: Publisher>(
    seen: &R::Snapshot,
    plan: &mut Plan<R>,
    problem: String,
    absent: impl IntoIterator<Item = InputRef>,
) -> Published {
    let before = seen.recipe().publication;
    if !before.blocked || before.published_generation != seen.subject().metadata().generation {
        for object in absent {
            plan.confirm(is_at(seen.recipe().namespace(), &object, None));
        }
    }
    Published::Invalid(problem)
}

fn wanted<R: Publisher>(seen: &R::Snapshot, values: Option<&Values>, plan: &mut Plan<R>) -> Result<Content, Published> {
    let Some(pinned) = seen.recipe().pinned_revision else {
        let values = values.ok_or(Published::Pending)?;
        if let Some(lack) = &values.lack {
            return Err(Published::Invalid(lack.clone()));
        }
        let content = gather(seen, plan, false, |find| assemble(seen.recipe().with(&values.observed), find))?;
        return as_revision(seen, plan, content);
    };
    let field = seen.recipe().pin_field();
    match seen.stored().revisions.get(&pinned).map(|stored| &stored.content) {
        Some(Some(Ok(content))) => Ok(latest_if_same(seen, content).unwrap_or(content).clone()),
        Some(None) => Err(Published::Pending),
        Some(Some(Err(error))) => {
            Err(Published::Invalid(format!("{field}: revision {pinned} cannot be read: {error}")))
        }
        None => {
            let secret = seen.recipe().revision_secret(pinned);
            let problem = format!(
                "{field}: there is no revision {pinned}; choose one of: {}",
                text::list(seen.stored().revisions.keys(), ", ", 20)
            );
            Err(refuse(seen, plan, problem, (seen.stored().highest_taken < Some(pinned)).then_some(secret)))
        }
    }
}

fn create<R: Publisher>(seen: &R::Snapshot, plan: &mut Plan<R>, number: Revision, content: &Content) {
    let (name, hash) = (seen.recipe().revision_secret(number).name, content.document.hash());
    let mut secret = immutable_secret(seen.subject(), &name, "staticpod.dev/revision", &hash, content.encode());
    secret["metadata"]["labels"][labels::REVISION] = json!(number.to_string());
    if seen.recipe().is_one_way {
        secret["metadata"]["annotations"][labels::ONE_WAY] = json!("true");
    }
    plan.create(&SECRETS, secret);
}

/// Names what differs, never its content.
fn changes(seen: &impl Revisioned, before: Option<&Document>, after: &Document) -> String {
    if let Some(pinned) = seen.recipe().pinned_revision {
        return format!("the content of pinned revision {pinned}");
    }
    let whole = if after.is_overlay() { "the overlay" } else { "the template" };
    let Some(before) = before else { return format!("{whole} and its inputs") };
    let mut changed: Vec<String> = Vec::new();
    let names: BTreeSet<&String> = before.vars.keys().chain(after.vars.keys()).collect();
    let vars = names.into_iter().filter(|name| before.vars.get(*name) != after.vars.get(*name));
    changed.extend(vars.map(|name| format!("vars.{name}")));
    if before.overrides != after.overrides {
        changed.push("the overrides".into());
    }
    if (&before.template, &before.live) != (&after.template, &after.live) {
        changed.push(whole.into());
    }
    if before.eject_to != after.eject_to {
        changed.push("ejectTo".into());
    }
    if before.force_redeployment_reason != after.force_redeployment_reason {
        changed.push("forceRedeploymentReason".into());
    }
    changed.extend(after.changed_files(before));
    format!("changed {}", text::list(changed, ", ", 8))
}
