//! Making the wanted content the latest revision.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::admit::admit;
use super::observe::Values;
use super::quiet::is_quiet;
use super::{Plan, Published, Revisioned};
use crate::api::{Condition, Revision, labels};
use crate::cache::Lookup;
use crate::manifest::Invalid;
use crate::reconcilers::conditions::{PROGRESSING, REVISION_CONTROLLER_DEGRADED, REVISION_CONTROLLER_PROGRESSING};
use crate::reconcilers::objects::immutable_secret;
use crate::reconcilers::{Fact, Kind, Memory};
use crate::revision::{Content, Document, Find, Input, InputRef, assemble, inputs_by_liveness};
use crate::text;

/// The status reconciler takes milliseconds. If it is stuck, revisions go on without it.
const FOLD_PATIENCE: Duration = Duration::from_secs(5);

/// Also returns the latest revision's content, if that is what is wanted, since the cache may not have it yet.
pub(crate) fn publish<S: Revisioned>(
    seen: &S,
    values: Option<&Values>,
    memory: &Memory,
    plan: &mut Plan<S>,
) -> (Published, Option<Content>) {
    let content = match wanted(seen, values, plan) {
        Ok(content) => content,
        Err(outcome) => return (outcome, None),
    };
    let hash = content.document.hash();
    let latest = plan.set.latest_available_revision;

    if let Some(latest) = latest.filter(|_| plan.set.latest_hash.as_ref() == Some(&hash)) {
        match seen.stock().revisions.get(&latest) {
            // Deleted, or not in the cache yet. The same number is right either way.
            None if seen.stock().highest_taken < Some(latest) => create(seen, plan, latest, &content),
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
    let mut unpublished = seen.stock().revisions.values().rev().take_while(|stored| Some(stored.mark.number) > latest);
    if let Some(mark) = unpublished.find(|stored| stored.mark.hash == hash).map(|stored| &stored.mark) {
        if !announce(seen, plan, mark.number) {
            return (Published::Pending, None);
        }
        plan.set.latest_available_revision = Some(mark.number);
        plan.set.latest_hash = Some(hash);
        if mark.one_way || seen.recipe().is_one_way {
            plan.set.one_way_revision = Some(mark.number);
        }
        let before = latest.and_then(|latest| seen.stock().content(latest)).map(|before| &before.document);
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
            announce(seen, plan, Revision::after(latest.max(seen.stock().highest_taken)));
            return (Published::Pending, None);
        }
    }
    (store_anew(seen, plan, &content), None)
}

/// Says that a revision is coming, and returns whether it may be published. An edit to an input changes no
/// generation, so a new number beside the last rollout's `Progressing=False` would look like a finished rollout.
fn announce<S: Revisioned>(seen: &S, plan: &mut Plan<S>, number: Revision) -> bool {
    let subject = seen.subject();
    plan.condition(REVISION_CONTROLLER_PROGRESSING, true, "Publishing", &format!("making revision {number}"));
    let said = subject.condition(REVISION_CONTROLLER_PROGRESSING).filter(|said| said.is_true());
    S::observation(seen.status()).observed_generation != subject.metadata().generation
        || said.is_some_and(|said| {
            subject.condition(PROGRESSING).is_some_and(Condition::is_true)
                || plan.is_due(said.last_transition_time + FOLD_PATIENCE)
        })
}

fn store_anew<S: Revisioned>(seen: &S, plan: &mut Plan<S>, content: &Content) -> Published {
    if seen.recipe().pinned_revision.is_none() {
        confirm_inputs(seen, plan, false);
    }
    let (latest, hash) = (plan.set.latest_available_revision, content.document.hash());
    if let Some(stored) =
        seen.stock().revisions.values().find(|stored| Some(stored.mark.number) > latest && stored.mark.hash == hash)
    {
        // The latest revision's Secret is lost and its name cannot be trusted, so this one takes over.
        plan.set.latest_available_revision = Some(stored.mark.number);
    } else {
        let number = Revision::after(latest.max(seen.stock().highest_taken));
        announce(seen, plan, number);
        create(seen, plan, number, content);
    }
    Published::Pending
}

fn found<'a>(seen: &'a impl Revisioned, input: &InputRef) -> Option<&'a Input> {
    if let Some(Lookup::Found(found)) = seen.stock().inputs.get(input) { Some(found) } else { None }
}

/// With a cache that is behind on an input, a plan would publish old content as new.
pub(crate) fn confirm_inputs<S: Revisioned>(seen: &S, plan: &mut Plan<S>, live: bool) {
    for object in inputs_by_liveness(seen.recipe(), live) {
        let version = found(seen, &object).map(|input| input.resource_version.clone());
        plan.confirm(Fact::Version { object, version });
    }
}

/// Assembles the live volumes, or everything else.
pub(crate) fn gather<S: Revisioned>(
    seen: &S,
    plan: &mut Plan<S>,
    live: bool,
    assemble: impl Fn(&Find) -> Result<Content, Invalid>,
) -> Result<Content, Published> {
    let inputs = inputs_by_liveness(seen.recipe(), live);
    if inputs.iter().any(|input| matches!(seen.stock().inputs.get(input), Some(Lookup::Unread))) {
        return Err(Published::Pending);
    }
    assemble(&|input| found(seen, input)).map_err(|invalid| {
        refuse(seen, plan, invalid.to_string(), inputs.into_iter().filter(|input| found(seen, input).is_none()))
    })
}

/// Nothing is called missing on the word of a cache alone.
fn refuse<S: Revisioned>(
    seen: &S,
    plan: &mut Plan<S>,
    problem: String,
    absent: impl IntoIterator<Item = InputRef>,
) -> Published {
    let said = seen.subject().condition(REVISION_CONTROLLER_DEGRADED);
    if said.is_none_or(|said| !said.message.contains(problem.as_str())) {
        for object in absent {
            plan.confirm(Fact::Version { object, version: None });
        }
    }
    Published::Invalid(problem)
}

fn wanted<S: Revisioned>(seen: &S, values: Option<&Values>, plan: &mut Plan<S>) -> Result<Content, Published> {
    let Some(pinned) = seen.recipe().pinned_revision else {
        let values = values.ok_or(Published::Pending)?;
        if let Some(lack) = &values.lack {
            return Err(Published::Invalid(lack.clone()));
        }
        return gather(seen, plan, false, |find| assemble(seen.recipe().with(&values.observed), find));
    };
    let field = seen.recipe().pin_field();
    match seen.stock().revisions.get(&pinned).map(|stored| &stored.content) {
        Some(Some(Ok(content))) => Ok(Content::clone(content)),
        Some(None) => Err(Published::Pending),
        Some(Some(Err(error))) => {
            Err(Published::Invalid(format!("{field}: revision {pinned} cannot be read: {error}")))
        }
        None => {
            let secret = seen.recipe().revision_secret(pinned);
            let problem = format!(
                "{field}: there is no revision {pinned}; choose one of: {}",
                text::list(seen.stock().revisions.keys(), ", ", 20)
            );
            Err(refuse(seen, plan, problem, (seen.stock().highest_taken < Some(pinned)).then_some(secret)))
        }
    }
}

fn create<S: Revisioned>(seen: &S, plan: &mut Plan<S>, number: Revision, content: &Content) {
    let (name, hash) = (seen.recipe().revision_secret(number).name, content.document.hash());
    let mut secret = immutable_secret(seen.subject(), &name, "staticpod.dev/revision", &hash, content.encode());
    secret["metadata"]["labels"][labels::REVISION] = json!(number.to_string());
    if seen.recipe().is_one_way {
        secret["metadata"]["annotations"][labels::ONE_WAY] = json!("true");
    }
    plan.create(Kind::Secret, secret);
}

/// Names what differs, never its content.
fn changes<S: Revisioned>(seen: &S, before: Option<&Document>, after: &Document) -> String {
    if let Some(pinned) = seen.recipe().pinned_revision {
        return format!("the content of pinned revision {pinned}");
    }
    let Some(before) = before else { return "the template and its inputs".into() };
    let mut changed: Vec<String> = Vec::new();
    let names: BTreeSet<&String> = before.vars.keys().chain(after.vars.keys()).collect();
    let vars = names.into_iter().filter(|name| before.vars.get(*name) != after.vars.get(*name));
    changed.extend(vars.map(|name| format!("vars.{name}")));
    if before.overrides != after.overrides {
        changed.push("the overrides".into());
    }
    if (&before.template, &before.live) != (&after.template, &after.live) {
        changed.push("the template".into());
    }
    if before.force_redeployment_reason != after.force_redeployment_reason {
        changed.push("forceRedeploymentReason".into());
    }
    changed.extend(after.changed_files(before));
    format!("changed {}", text::list(changed, ", ", 8))
}
