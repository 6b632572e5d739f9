//! Turning what the watches show of `spec.inputs` into recorded values, from which alone revisions are made.
//!
//! The values are in an immutable Secret that `status.inputsHash` names. That hash changes only after a direct read
//! has confirmed each new value, so neither a lagging watch nor a restart can bring an old value back.

use super::publish::is_at;
use super::salt::salt;
use super::{InputObject, Lookup, Published, Publisher, Revisioned, source_query};
use crate::api::conditions::{CONFIG_OBSERVATION_DEGRADED, urgent};
use crate::api::{ContentHash, InputSpec, InputState, InputStatus, ObjectRef};
use crate::common::{SECRETS, immutable_secret};
use crate::engine::{Check, Filter, Plan, Snapshot, Trouble};
use crate::revision::{Gap, Held, MAX_BYTES, Observed, is_optional};
use crate::text;

const LONGEST_VALUE_SHOWN: usize = 4096;

type Problem = (&'static str, String);

pub(super) struct Values {
    pub observed: Observed,
    /// Why no revision can be made from them.
    pub lack: Option<String>,
}

/// `None` if it takes another plan to have recorded values.
pub(super) fn observe<R: Publisher>(seen: &R::Snapshot, plan: &mut Plan<R>) -> Option<Values> {
    let (recipe, stored) = (seen.recipe(), seen.stored());
    let recorded = plan.publication().inputs_hash.as_ref().map(|hash| recipe.observed_secret(hash));
    let last = match recorded.as_ref().and_then(|secret| stored.inputs.get(secret)) {
        Some(Lookup::Unread) => return None,
        Some(Lookup::Found(stored)) => Some(Observed::decode(stored)),
        _ => None,
    };
    let (mut values, mut statuses, mut problems, mut lacking) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let (mut fresh, mut room) = (Vec::new(), MAX_BYTES);
    for input in recipe.inputs {
        let last_good = last.as_ref().and_then(|last| last.last_good(input));
        let (held, state) = match read(seen, input, last_good, room)? {
            Ok(held) => {
                fresh.extend((Some(&held) != last_good).then(|| (input, held.hash())));
                let state = if held.is_default { InputState::Default } else { InputState::Observed };
                (Some(held), state)
            }
            Err(("InputMissing", _)) if last_good.is_none() && is_optional(recipe, input) => {
                (None, InputState::Missing)
            }
            Err((reason, problem)) => {
                let kept = if last_good.is_some() { "keeps its last good value" } else { "has no value" };
                problems.push((reason, format!("input {} {kept}: {problem}", input.name)));
                lacking.extend(last_good.is_none().then_some(input.name.as_str()));
                (last_good.cloned(), if last_good.is_some() { InputState::LastGood } else { InputState::Missing })
            }
        };
        room = room.saturating_sub(held.as_ref().map_or(0, Held::size));
        let value = held.as_ref().and_then(|held| shown(input, held));
        statuses.push(InputStatus { name: input.name.clone(), state, value });
        values.extend(held.map(|held| (input.name.clone(), held)));
    }
    let observed: Observed = values.into_iter().collect();
    let has_secrets = recipe.inputs.iter().any(|input| input.is_secret() && observed.get(&input.name).is_some());
    let hash = match has_secrets.then(|| salt(seen, plan)).transpose() {
        Ok(salt) => observed.hash(salt.as_ref()),
        Err(Published::Invalid(lack)) => return Some(Values { observed: last.unwrap_or_default(), lack: Some(lack) }),
        Err(_) => return None,
    };
    let wanted = hash.as_ref().map(|hash| recipe.observed_secret(hash).name);
    let is_stored = wanted.as_ref().is_none_or(|name| stored.observations.contains_key(name));
    if let Some((name, hash)) = wanted.as_ref().zip(hash.as_ref()).filter(|_| !is_stored) {
        plan.create(&SECRETS, immutable_secret(seen.subject(), name, "staticpod.dev/inputs", hash, observed.encode()));
    }
    if hash != plan.publication().inputs_hash && is_stored {
        // Last good values are not given up on the word of a cache alone.
        if let Some(object) = recorded.filter(|_| last.is_none()) {
            plan.confirm(is_at(recipe.namespace(), &object, None));
        }
        for (input, hash) in &fresh {
            plan.confirm(gives(input, hash));
        }
        if !fresh.is_empty() {
            let names = text::list(fresh.iter().map(|(input, _)| &input.name), ", ", 8);
            plan.event("InputObserved", &format!("a new value for {names}"));
        }
        plan.publication().inputs_hash.clone_from(&hash);
    }
    let kept = plan.publication().inputs_hash.as_ref().map(|hash| recipe.observed_secret(hash).name);
    for (name, uid) in
        stored.observations.iter().filter(|(name, _)| ![&kept, &wanted].contains(&&Some((*name).clone())))
    {
        plan.delete(&SECRETS, name, uid);
    }
    if hash != plan.publication().inputs_hash {
        return None;
    }
    plan.publication().inputs = statuses;
    problems.sort_by_key(|(reason, _)| !urgent::ALL.contains(reason));
    report(seen, plan, &problems);
    let lack = (!lacking.is_empty()).then(|| {
        format!("spec.inputs: no value for {}; {CONFIG_OBSERVATION_DEGRADED} says why", text::list(lacking, ", ", 8))
    });
    Some(Values { observed, lack })
}

/// An object that has never had inputs does without the condition.
pub(super) fn report<R: Publisher>(seen: &R::Snapshot, plan: &mut Plan<R>, problems: &[Problem]) {
    if !seen.recipe().inputs.is_empty() || plan.reports(CONFIG_OBSERVATION_DEGRADED) {
        plan.problems(CONFIG_OBSERVATION_DEGRADED, problems);
        plan.warn_if_new(CONFIG_OBSERVATION_DEGRADED, "InputUnusable");
    }
}

/// `None` until the watch has said.
fn read(
    seen: &impl Revisioned,
    input: &InputSpec,
    last_good: Option<&Held>,
    room: usize,
) -> Option<Result<Held, Problem>> {
    let source = input.source()?;
    let watched = seen.stored().sources.get(&source)?;
    let object = match watched {
        Ok(Lookup::Unread) => return None,
        Ok(Lookup::Found(object)) => Some(&object.0),
        Ok(Lookup::Absent) | Err(Trouble::Unserved) => None,
        Err(Trouble::Forbidden(resource)) => {
            let command = grant(&source, resource, &seen.stored().account);
            let problem = format!("the operator may not read {source}; allow it with: {command}");
            return Some(Err((urgent::INPUT_FORBIDDEN, problem)));
        }
        Err(Trouble::Unreadable(why)) => {
            return Some(Err(("InputUnreadable", format!("{source} cannot be read: {why}"))));
        }
    };
    let missing = |problem: String| match watched {
        Err(Trouble::Unserved) => {
            ("InputMissing", format!("{problem}: the cluster serves no {} in {}", source.kind, source.api_version))
        }
        _ => ("InputMissing", problem),
    };
    Some(match Held::renew(input, object, last_good) {
        Ok(held) if held.size() > room => Err((
            urgent::INVALID_INPUT,
            format!("with {source} the inputs take more than {MAX_BYTES} bytes; select fewer keys, or a smaller field"),
        )),
        Ok(held) => Ok(held),
        Err(Gap::Missing(problem)) => Err(missing(problem)),
        Err(Gap::Unusable(problem)) => Err((urgent::INVALID_INPUT, problem)),
    })
}

/// Unlike a version, that is still so after an edit to another field of the object.
fn gives(input: &InputSpec, hash: &ContentHash) -> Check {
    let (input, hash, name) = (input.clone(), hash.clone(), &input.name);
    let query = input.source().map(|source| source_query(&source).only(Filter::Get(source.name)));
    Check::new(format!("read input {name}"), format!("input {name} has its new value"), query, move |found| {
        let object = found.all::<InputObject>().next().map(|object| &object.0);
        Held::read(&input, object).is_ok_and(|held| held.hash() == hash)
    })
}

/// The command that lets the operator read that one object.
fn grant(source: &ObjectRef, resource: &str, account: &str) -> String {
    let (role, place) = match &source.namespace {
        Some(namespace) => ("role", format!(" --namespace {namespace}")),
        None => ("clusterrole", String::new()),
    };
    let name = format!("static-pod-operator:{resource}:{}", source.name);
    format!(
        "kubectl create {role} {name}{place} --verb get,list,watch --resource {resource} --resource-name {} && \
         kubectl create {role}binding {name}{place} --{role} {name} --serviceaccount {account}",
        source.name
    )
}

fn shown(input: &InputSpec, held: &Held) -> Option<String> {
    let value = match input.copy {
        _ if input.is_secret() => return None,
        Some(_) => text::list(held.content.data.keys(), ", ", usize::MAX),
        None => held.text(),
    };
    Some(text::clip(&value, LONGEST_VALUE_SHOWN))
}
