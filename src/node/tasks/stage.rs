//! Stage: write a revision's directory, check the node and mint a token. Nothing that runs is disturbed.

use super::{preflight, takeover};
use crate::api::Finding;
use crate::manifest::Manifest;
use crate::node::state::{Good, Staged};
use crate::node::{Error, Node, Store, health};
use crate::protocol::{FormatError, Outcome, Payload, Refusal, Report, Stage, Standing};
use crate::revision::Content;

/// `content` is the revision that the order's payload names.
pub fn stage(node: &Node, order: &Stage, content: Option<&Content>) -> Result<Report, Error> {
    let mut store = Store::open(node)?;
    // A repeat keeps its token: the controller may already have read the first report.
    let repeated = store.state.staged.take_if(|staged| staged.attempt == order.attempt);
    store.state.staged = None;
    let mut finding = Finding::Empty;
    let target = order.payload.as_ref().map(|payload| payload.target.clone());
    let follows =
        store.state.in_flight().zip(target.as_ref()).is_some_and(|(swap, target)| swap.target.hash == target.hash);
    if let Some(payload) = &order.payload {
        let content = content.ok_or_else(|| unusable("it was not delivered".into()))?;
        if let Some(outcome) = prepare(node, &mut store, payload, content)? {
            return store.decline(outcome);
        }
        finding = match store.manifest() {
            _ if follows => Finding::Unproven,
            None if store.live.is_some() => Finding::Broken,
            None => Finding::Empty,
            Some(_) if store.live_hash() == Some(&payload.target.hash) => Finding::Unproven,
            Some(live) if health::may_be_serving(node.host, live)? => Finding::Serving,
            Some(_) => Finding::Broken,
        };
        if finding == Finding::Serving {
            trust_unrecorded_pod(&mut store)?;
        }
    }
    let staged = match repeated {
        Some(staged) => staged,
        None => Staged {
            token: node.host.mint_token()?,
            attempt: order.attempt.clone(),
            target,
            follows,
            armed: None,
            watched: false,
        },
    };
    let token = staged.token.clone();
    store.state.staged = Some(staged);
    store.report(Outcome::Staged { token, finding })
}

fn unusable(problem: String) -> Error {
    FormatError::new("the revision", problem).into()
}

/// Returns the outcome if there is to be no commit.
fn prepare(node: &Node, store: &mut Store, payload: &Payload, content: &Content) -> Result<Option<Outcome>, Error> {
    let target = &payload.target;
    let rendered = content.render(&payload.facts, &node.site.paths).map_err(|error| unusable(error.to_string()))?;
    if rendered.hash != target.hash {
        return Err(unusable(format!("its hash is {}, not {}", rendered.hash, target.hash)));
    }
    let manifest = Manifest::from(rendered.pod.clone());
    if store.live.is_none()
        && !store.has_history()
        && let [name] = &preflight::definitions(node)?[..]
    {
        store.state.file = Some(name.clone());
        store.reread()?;
    }
    let mut obstacle = match preflight::duplicate(node, store)? {
        Some(message) => Some(Outcome::Refused { reason: Refusal::DuplicateManifest, message }),
        None => takeover::consider(node, store, payload, &rendered)?,
    };
    if !store.has_history() && store.is_foreign() {
        store.state.file = None;
    }
    let is_damaged = || {
        Ok::<_, Error>(
            store.state.directories.contains_key(&target.hash) && !store.directories().damage(&target.hash)?.is_empty(),
        )
    };
    if obstacle.is_none() && store.standing() == Standing::Settled(target.hash.clone()) && is_damaged()? {
        if !payload.takeover.repair {
            return Ok(Some(Outcome::Concluded));
        }
        // The pod has read the damaged files, so it must restart. Saved first, or a retry would find nothing wrong.
        takeover::accept(store, None, false)?;
        store.save()?;
    }
    let is_running = store.standing() == Standing::Settled(target.hash.clone());
    if obstacle.is_none() && !is_running {
        obstacle = preflight::host_paths(node, &manifest).or(preflight::space(node, content.size() as u64)?);
    }
    if obstacle.is_none() && store.live_hash() != Some(&target.hash) {
        obstacle = preflight::images(node, store, &manifest, payload)?;
    }
    if obstacle.is_some() {
        return Ok(obstacle);
    }
    store.directories().write(&rendered)?;
    if let Some(current) = &payload.current {
        store.state.directories.entry(current.hash.clone()).and_modify(|number| *number = current.revision);
    }
    store.state.directories.insert(target.hash.clone(), target.revision);
    Ok(is_running.then_some(Outcome::Concluded))
}

/// If the state file was lost, a pod of ours that is serving is still the thing to fall back to.
fn trust_unrecorded_pod(store: &mut Store) -> Result<(), Error> {
    if let (None, None, Some(live)) = (&store.state.swap, &store.state.last_good, &store.live)
        && let Some(hash) = &live.hash
        && store.directories().hashes()?.contains(hash)
    {
        store.state.last_good = Some(Good { hash: hash.clone(), manifest: live.text.clone() });
    }
    Ok(())
}
