//! Stage: write a revision's directory, check the node and mint a token. Nothing that runs is disturbed.

use super::refresh::Refresh;
use super::{ahead, eject, owner, preflight, takeover, undo};
use crate::api::{Agreement, Finding};
use crate::manifest::Manifest;
use crate::node::keys::{self, Verdict};
use crate::node::state::Staged;
use crate::node::{Error, Node, Saved, SetFiles, etcd, floating, health};
use crate::protocol::{FormatError, Outcome, Payload, Refusal, Report, Stage, Standing, Target};
use crate::revision::{Content, Rendered};

/// `content` is the revision that the order's payload names, unless the node is to use its own copy.
pub fn stage(node: &Node, order: &Stage, content: Option<&Content>) -> Result<Report, Error> {
    let mut files = SetFiles::open(node)?;
    if let Some(rejection) = &order.rejection
        && let Some(outcome) = undo::undo(node, &mut files, rejection)?
    {
        return files.decline(outcome);
    }
    let mut report = attempt(node, &mut files, order, content)?;
    if order.payload.as_ref().is_some_and(|payload| payload.etcd.protects()) {
        report.etcd = etcd::tell(node, &mut files);
    }
    // etcd's members are asked themselves.
    if let Outcome::Staged { calls_kubelets, .. } = &mut report.outcome {
        *calls_kubelets &= report.etcd.as_ref().is_none_or(|etcd| etcd.headcount.is_none());
    }
    Ok(report)
}

fn attempt(node: &Node, files: &mut SetFiles, order: &Stage, content: Option<&Content>) -> Result<Report, Error> {
    // A repeat keeps its token: the controller may already have read the first report.
    let repeated = files.state.staged.take().filter(|staged| staged.attempt == order.attempt);
    let mut plan = Plan::default();
    if let Some(payload) = &order.payload
        && let Some(outcome) = plan.make(node, files, payload, content, repeated.as_ref())?
    {
        return Ok(Report { agreement: plan.agreement, ..files.decline(outcome)? });
    }
    let Plan {
        target,
        follows,
        finding,
        calls_kubelets,
        holds_address,
        refresh: Refresh { restarts, renewal },
        agreement,
    } = plan;
    let staged = match repeated {
        Some(staged) => staged,
        None => Staged {
            token: node.host.mint_token()?,
            attempt: order.attempt.clone(),
            target,
            follows,
            armed: None,
            watched: false,
            as_of: order.payload.as_ref().and_then(|payload| payload.latest),
            adrift_since: None,
            restarts,
            renewal,
        },
    };
    let (token, finding) = (staged.token.clone(), finding.unwrap_or(Finding::Empty));
    files.state.staged = Some(staged);
    Ok(Report { agreement, ..files.report(Outcome::Staged { token, finding, calls_kubelets, holds_address })? })
}

/// What the commit is to do. The default is a removal.
#[derive(Default)]
struct Plan {
    target: Option<Target>,
    follows: bool,
    finding: Option<Finding>,
    calls_kubelets: bool,
    holds_address: bool,
    refresh: Refresh,
    agreement: Option<Agreement>,
}

impl Plan {
    /// Returns the outcome if there is to be no commit.
    fn make(
        &mut self,
        node: &Node,
        files: &mut SetFiles,
        payload: &Payload,
        content: Option<&Content>,
        repeated: Option<&Staged>,
    ) -> Result<Option<Outcome>, Error> {
        let mut target = payload.target.clone();
        self.follows = files.state.in_flight().is_some_and(|swap| swap.target.hash == target.hash);
        if let Some(message) = ahead::of_order(node, files, payload) {
            return Ok(Some(Outcome::refused(Refusal::Ahead, message)));
        }
        let Some(mut rendered) = render(node, files, payload, content)? else {
            return Ok(Some(Outcome::refused(
                Refusal::ContentMissing,
                "the revision's files are no longer on the node",
            )));
        };
        let obstacle = prepare(node, files, payload, &mut rendered)?;
        keys::remember(node, files);
        if obstacle.is_some() {
            return Ok(obstacle);
        }
        self.refresh = match Refresh::plan(node, files, payload, &rendered.pod.clone().into(), repeated)? {
            Ok(refresh) => refresh,
            Err(outcome) => return Ok(Some(outcome)),
        };
        let is_left_alone = files.current_hash() == Some(&target.hash) && self.refresh.is_empty();
        if is_left_alone && files.standing() == Standing::Settled(target.hash.clone()) {
            return Ok(Some(Outcome::Concluded));
        }
        let is_unproven = self.follows || is_left_alone;
        match if is_unproven { Verdict::Indifferent } else { keys::judge(node, files, payload, &rendered)? } {
            Verdict::Indifferent => {}
            Verdict::Agreed(agreement) => {
                if self.agreement.insert(agreement).waiting {
                    return Ok(Some(Outcome::Concluded));
                }
            }
            Verdict::Prime(primed) => {
                files.directories().write(&primed)?;
                files.state.directories.insert(primed.hash.clone(), target.revision);
                (target.hash, rendered) = (primed.hash.clone(), *primed);
            }
            Verdict::Refused(outcome) => return Ok(Some(outcome)),
        }
        let holds_address = floating::holds_address(node, &rendered);
        let (new, current) = (Manifest::from(rendered.pod), files.manifest());
        let finding = match current {
            _ if is_unproven => Finding::Unproven,
            None if files.current.is_some() => Finding::Broken,
            None => Finding::Empty,
            Some(current) if health::may_be_serving(node.host, current)? => Finding::Serving,
            Some(_) => Finding::Broken,
        };
        (self.target, self.finding) = (Some(target), Some(finding));
        if finding == Finding::Serving {
            self.calls_kubelets = current.is_some_and(|old| old.peer_ports(&new).is_empty());
            self.holds_address = holds_address;
            trust_unrecorded_pod(files)?;
        }
        if !payload.etcd.protects() || is_unproven {
            return Ok(None);
        }
        etcd::obstacle(node, files, &new, finding == Finding::Broken)
    }
}

fn unusable(problem: String) -> Error {
    FormatError::new("the revision", problem).into()
}

/// The revision's pod and files on this node. Every later step reads them from the directory that staging writes.
fn render(
    node: &Node,
    files: &SetFiles,
    payload: &Payload,
    content: Option<&Content>,
) -> Result<Option<Rendered>, Error> {
    let (paths, hash) = (&node.site.paths, &payload.target.hash);
    if payload.local {
        let rendered = files.directories().content(hash)?.and_then(|content| content.into_rendered(paths).ok());
        return Ok(rendered.filter(|rendered| rendered.hash == *hash));
    }
    let content = content.ok_or_else(|| unusable("it was not delivered".into()))?;
    let rendered = content.render_as(hash, &payload.facts, paths).map_err(|error| unusable(error.to_string()))?;
    rendered.map(Some).ok_or_else(|| unusable(format!("its hash is not {hash}")))
}

/// Writes the files that lie outside the revision's directory. A pod that kubeadm has written may be waiting for them,
/// and kubeadm for that pod, so this comes before anything that could hold the node up.
fn deliver(
    node: &Node,
    files: &mut SetFiles,
    payload: &Payload,
    rendered: &Rendered,
) -> Result<Option<Outcome>, Error> {
    if let Some(name) = &payload.shared {
        files.directories().share(&rendered.shared_as(name.clone()))?;
        files.state.shared.insert(rendered.hash.clone(), name.clone());
    }
    payload.eject_to.as_ref().map_or(Ok(None), |place| eject::write(node, rendered, place))
}

/// Writes the revision's directory. Returns the outcome if something is in the way.
fn prepare(
    node: &Node,
    files: &mut SetFiles,
    payload: &Payload,
    rendered: &mut Rendered,
) -> Result<Option<Outcome>, Error> {
    let target = &payload.target;
    if files.current.is_none()
        && !files.has_history()
        && let [name] = &preflight::definitions(node)?[..]
    {
        files.state.record.found_as(Some(name.clone()));
        files.reread()?;
    }
    let duplicate =
        preflight::duplicate(node, files)?.map(|message| Outcome::refused(Refusal::DuplicateManifest, message));
    let mut obstacle =
        deliver(node, files, payload, rendered)?.or(duplicate).or(preflight::hidden_source(node, files)?);
    if obstacle.is_none() {
        obstacle = owner::settle(node, files, payload, rendered)?;
    }
    if obstacle.is_none() {
        obstacle = takeover::consider(node, files, payload, rendered)?;
    }
    let (manifest, shared) = (Manifest::from(rendered.pod.clone()), files.state.shared.get(&target.hash).cloned());
    if !files.has_history() && files.is_foreign() {
        files.state.record.found_as(None);
    }
    let is_damaged = || {
        let own = files.state.directories.contains_key(&target.hash).then_some(&target.hash);
        let copy = shared.as_ref().filter(|name| files.mounted_revisions().contains(name));
        let damage = own.into_iter().chain(copy).map(|hash| files.directories().damage(hash));
        Ok::<_, Error>(damage.collect::<Result<Vec<_>, _>>()?.iter().any(|paths| !paths.is_empty()))
    };
    if obstacle.is_none() && files.standing() == Standing::Settled(target.hash.clone()) && is_damaged()? {
        if !payload.takeover.repair {
            return Ok(Some(Outcome::Concluded));
        }
        // The pod has read the damaged files, so it must restart. Saved first, or a retry would find nothing wrong.
        files.adopt(None, false)?;
        files.save()?;
    }
    if obstacle.is_none() && payload.takeover.repair && files.is_exposed() {
        files.protect()?;
    }
    let is_running = files.standing() == Standing::Settled(target.hash.clone());
    if obstacle.is_none() && !is_running {
        obstacle = preflight::fitness(node, files, &manifest, payload.stable)
            .or(preflight::space(node, rendered.content.files().map(|(_, bytes)| bytes.len() as u64).sum())?)
            .or((!preflight::has_slots(node, payload.most_pods, false)?).then(preflight::no_slots));
    }
    if obstacle.is_none() && files.current_hash() != Some(&target.hash) {
        obstacle = preflight::kubelets_part(node, files, &manifest, payload)?;
    }
    if obstacle.is_some() {
        return Ok(obstacle);
    }
    files.directories().write(rendered)?;
    if let Some(name) = shared {
        files.directories().write(&rendered.shared_as(name))?;
    }
    if let Some(current) = &payload.current {
        files.state.directories.entry(current.hash.clone()).and_modify(|number| *number = current.revision);
    }
    files.state.directories.insert(target.hash.clone(), target.revision);
    Ok(None)
}

/// If the state file was lost, a pod of ours that is serving is still the thing to fall back to.
fn trust_unrecorded_pod(files: &mut SetFiles) -> Result<(), Error> {
    if let (None, None) = (&files.state.swap, files.state.record.last_good())
        && let Some(good) = files.current.as_ref().and_then(Saved::of)
        && files.directories().hashes()?.contains(&good.hash)
    {
        files.state.record.proved(good);
    }
    Ok(())
}
