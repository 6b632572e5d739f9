//! Running the Jobs of the checks. Each is named in the status before it is created, and deleted only once the status
//! has its outcome, so no crash can run one twice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{InstallerMemory, Member, Plan};
use crate::api::labels::Role;
use crate::api::{CheckOutcome, CheckRun, Moment, Revision, When};
use crate::common::revisions::{RevisionContent, input_query};
use crate::engine::{Filter, Form, Query};
use crate::kinds::static_pod_set::checks::job_gone;
use crate::kinds::static_pod_set::job::{self, JOBS, JobView, Log};
use crate::kinds::static_pod_set::objects::MESSAGE_BYTES;
use crate::kinds::static_pod_set::{PodView, SetSnapshot};
use crate::revision::{Input, Recipe};
use crate::{redact, text};

/// What a Job's own controller gets to enforce the Job's own deadline.
const GRACE: Duration = Duration::from_secs(30);

/// The redacted logs of the Jobs that have just ended, by name.
#[derive(Default)]
pub(super) struct Logs(BTreeMap<String, (String, Moment)>);

impl Logs {
    const LIFE: Duration = Duration::from_mins(1);

    fn insert(&mut self, job: &str, log: String, now: Moment) {
        self.0.retain(|_, (_, read)| now.since(*read) < Self::LIFE);
        self.0.insert(job.into(), (log, now));
    }
}

/// Records how the node's Jobs have ended.
pub(super) fn poll(member: &mut Member, memory: &InstallerMemory, plan: &mut Plan) {
    let seen = member.seen;
    for when in When::BOTH {
        let Some(run) = member.installation.check_mut(when).as_mut() else { continue };
        if run.outcome != CheckOutcome::Running {
            continue;
        }
        let job = seen.jobs.get(&run.job).map(AsRef::as_ref);
        let is_own = |pod: &&PodView| pod.name.starts_with(&run.job);
        let pod = seen.pods_with(Role::Job).filter(is_own).max_by_key(|pod| pod.created);
        let ending = if let Some(job) = job { ending(seen, job, pod, plan) } else { refusal(seen, run, plan).map(Err) };
        let Some(ending) = ending else { continue };
        let log = match (job.zip(pod), memory.logs.0.get(&run.job)) {
            (None, _) => "",
            (_, Some((log, _))) => log,
            (Some((job, pod)), None) => {
                read_log(
                    seen,
                    job,
                    pod,
                    member.entry.installation.current_revision.into_iter().chain([run.revision]),
                    plan,
                );
                continue;
            }
        };
        let room = MESSAGE_BYTES / seen.set.status().node_statuses.len().max(1) / When::BOTH.len();
        (run.time, run.log) = (seen.now, text::end(log, room).into());
        let what = format!("{}: its {when} check for revision {}", member.entry.node_name, run.revision);
        match ending {
            Ok(()) => {
                run.outcome = CheckOutcome::Passed;
                plan.event("CheckPassed", &format!("{what} has passed"));
            }
            Err(why) => {
                (run.outcome, run.message) = (CheckOutcome::Failed, text::clip(&text::printable(&why), room));
                if run.count == 1 {
                    plan.warning("CheckFailed", &format!("{what} has failed: Job {} {why}", run.job));
                }
            }
        }
    }
}

/// Why the Job could not be made, once that has lasted as long as the Job might have run.
fn refusal(seen: &SetSnapshot, run: &CheckRun, plan: &mut Plan) -> Option<String> {
    let obstacle = plan.obstacle.filter(|obstacle| obstacle.message.contains(&run.job))?;
    let is_late = plan.is_due(run.time + Duration::from_secs(seen.set.spec.rollout.deadline_seconds.into()));
    is_late.then(|| format!("could not start: {}", obstacle.message))
}

/// The deadline is kept here, since the set may be the very controller manager that would keep a Job's.
fn ending(seen: &SetSnapshot, job: &JobView, pod: Option<&PodView>, plan: &mut Plan) -> Option<Result<(), String>> {
    let default = Duration::from_secs(seen.set.spec.rollout.deadline_seconds.into());
    let patience = job.deadline.map_or(default, |own| own.saturating_add(GRACE));
    match (&job.ending, pod) {
        (Some(Ok(())), _) => Some(Ok(())),
        (Some(Err(reason)), _) if reason == "BackoffLimitExceeded" => Some(Err("ended with an error".into())),
        (Some(Err(reason)), _) => Some(Err(format!("ended with {reason}"))),
        (None, _) if !plan.is_due(job.created + patience) => None,
        (None, pod) => {
            let why = pod.map_or(Some("no pod of it reached a node"), |pod| pod.trouble.as_deref());
            let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
            Some(Err(format!("did not end in {} s{why}", patience.as_secs())))
        }
    }
}

/// The Secrets are read with it, so that nothing but the redacted text is kept. The pod may serve the values that they
/// had in one of `revisions`.
fn read_log(
    seen: &SetSnapshot,
    job: &JobView,
    pod: &PodView,
    revisions: impl Iterator<Item = Revision>,
    plan: &mut Plan,
) {
    let namespace = seen.set.operand_namespace();
    let log = |container: &String| {
        let filter = Filter::Log { pod: pod.name.clone(), container: container.clone() };
        Query::new::<Log>("v1", "Pod", Form::Whole).within(Some(namespace)).only(filter)
    };
    let secrets = job.hidden(&seen.set).into_iter().map(|secret| input_query::<Input>(namespace, &secret));
    let recipe = Recipe::from(&*seen.set);
    let revisions = revisions.map(|number| input_query::<RevisionContent>(namespace, &recipe.revision_secret(number)));
    let (queries, job) = (job.containers.iter().map(log).chain(secrets).chain(revisions).collect(), job.clone());
    plan.look("read the log of a check", queries, move |memory, (found, now)| {
        let mut secrets: Vec<Vec<u8>> = found.all::<Input>().flat_map(|secret| secret.data.values().cloned()).collect();
        let files = found.all::<RevisionContent>().flat_map(|it| it.0.iter()).flat_map(|content| content.files());
        secrets.extend(files.filter(|(file, _)| file.secret).map(|(_, bytes)| bytes.to_vec()));
        let tail = |container: &String| {
            let log = &found.get::<Log>(container)?.0;
            let tail = if job.mounts_host { redact::wary_tail(log, &secrets) } else { redact::tail(log, &secrets, "") };
            let tail = Some(tail).filter(|it| !it.is_empty())?;
            Some(if job.containers.len() > 1 { format!("[{container}]\n{tail}") } else { tail })
        };
        memory.logs.insert(&job.name, job.containers.iter().filter_map(tail).collect::<Vec<_>>().join("\n"), now);
    });
}

/// Creates the Jobs that the runs call for, and deletes the rest. One that has failed stays to be looked at.
pub(super) fn run(seen: &SetSnapshot, members: &mut [Member], plan: &mut Plan) {
    let mut kept: BTreeSet<String> = BTreeSet::new();
    for (index, when) in (0..members.len()).flat_map(|index| When::BOTH.map(|when| (index, when))) {
        let member = &mut members[index];
        let Some(run @ CheckRun { job: name, outcome, .. }) = member.installation.check(when) else { continue };
        let (job, template) = (seen.jobs.get(name).map(AsRef::as_ref), seen.set.spec.rollout.checks.get(when));
        match (outcome, template.zip(member.node), job) {
            // The record is what keeps Jobs watched, so it goes after its Job. An undoing needs its cause.
            (_, None, None) if !run.undoing || run.attempt.is_none() => {
                if *outcome == CheckOutcome::Running {
                    plan.confirm(job_gone(seen, name));
                }
                *member.installation.check_mut(when) = None;
            }
            (CheckOutcome::Running, Some(_), None) if run.attempt.is_none() => {
                *member.installation.check_mut(when) = None
            }
            (CheckOutcome::Running, Some((template, node)), None) => {
                if let Ok(job) = job::build(&seen.set, template, name, node, run.revision) {
                    plan.create(&JOBS, job);
                }
            }
            (CheckOutcome::Running, Some(_), Some(_)) if run.attempt.is_some() => _ = kept.insert(name.clone()),
            (CheckOutcome::Failed, Some(_), Some(JobView { ending: Some(_), .. })) => _ = kept.insert(name.clone()),
            _ => {}
        }
    }
    for job in seen.jobs.values().filter(|job| !kept.contains(&job.name)) {
        plan.delete(&JOBS, &job.name, &job.uid);
    }
}
