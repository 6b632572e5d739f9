//! The operator as shipped, on three real kubelets, against a bare rename on the same ones.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{Cluster, During, Options, kubelets::rest::name};

use super::{
    admin::{Admin, History},
    baseline,
    report::{Kubelets, Report, Samples},
    timeline::{self, Swap},
    usage::{Memory, Requests},
    workload::{self, CORE, Set, condition, entries, is_rolled_out},
};
use crate::{
    demo::{self, OPERATOR},
    error::{Error, Result},
};

const SET: &str = "web";
/// The last three go past the history limit, and so prune too.
const ROLLOUTS: usize = 7;
/// Further readings of the time to Progressing, made while the set is paused.
const PAUSED_EDITS: usize = 20;
const CRASHES: usize = 3;
const BURST_GAP: Duration = Duration::from_millis(450);
const IDLE: Duration = Duration::from_mins(1);
const STEPS: [(&str, &str); 7] = [
    ("Stage", "only the first node's is waited for"),
    ("Claim", "the last node's new guard, the budget, the eviction"),
    ("Commit", "the commit pod and the watchdog start; rename"),
    ("Old pod's exit", "its 1 s grace period"),
    ("New pod's start", "the port is closed"),
    ("Verdict", ""),
    ("Record", "the kubelet reports the commit pod's end"),
];

struct Watches {
    sets: History,
    operators: History,
}

struct Rollout {
    total: Duration,
    to_progressing: Duration,
    /// For each node, the times of [`STEPS`].
    steps: Vec<[Duration; 7]>,
    requests: Requests,
}

pub fn measure(report: &mut Report) -> Result<()> {
    report.section("Three nodes", Kubelets::Real);
    let cluster = Cluster::boot(Options::nodes(3))?;
    let bare = baseline::measure(&cluster)?;
    cluster.load_image(demo::IMAGE)?;
    workload::install(&cluster)?;
    cluster.kubectl(["-n", OPERATOR, "rollout", "status", &format!("deployment/{OPERATOR}"), "--timeout=5m"])?;

    let admin = Admin::connect(&cluster)?;
    let watches = Watches {
        sets: admin.watch("staticpod.dev", "v1alpha1", "StaticPodSet"),
        operators: admin.watch("config.openshift.io", "v1", "ClusterOperator"),
    };
    let mut set = Set::create(&admin, SET, |_| {})?;
    set.settle()?;
    let rollouts = (0..ROLLOUTS).map(|_| roll(&cluster, &watches, &mut set)).collect::<Result<Vec<_>>>()?;
    let mark = cluster.audit_mark()?;
    thread::sleep(IDLE);
    let idle = Requests::since(&cluster, mark)?;
    let restarts = burst(&cluster, &admin, &mut set)?;
    let crashes: Samples = (0..CRASHES).map(|_| crash(&cluster, &mut set)).collect::<Result<_>>()?;
    let paused = paused_edits(&watches, &mut set)?;
    let replicas = admin.list(&format!("/api/v1/namespaces/{OPERATOR}/pods"))?;
    let memory = Samples(replicas.iter().map(|pod| Ok(Memory::of_pod(name(pod))?.peak)).collect::<Result<_>>()?);

    let step = |index: usize| -> Samples {
        rollouts.iter().flat_map(|rollout| &rollout.steps).map(|steps| steps[index]).collect()
    };
    let totals: Samples = rollouts.iter().map(|rollout| rollout.total).collect();
    let noticed = rollouts.iter().map(|rollout| rollout.to_progressing).chain(paused);
    let noticed = Samples(noticed.map(|time| time.as_secs_f64() * 1000.0).collect());
    let requests = Samples(rollouts.iter().map(|rollout| rollout.requests.count()).collect());
    let image = std::fs::metadata(demo::IMAGE).during("inspect the image")?.len();
    report.row("Bare rename: rollout, median", bare.rollouts.median(), "s").note(bare.rollouts.spread());
    report.row("Bare rename: operand down per node, median", bare.outages.median(), "s").note(bare.outages.spread());
    report.row("Rollout, median", totals.median(), "s").note(totals.spread());
    report.row("Rollout, of the baseline", totals.median() / bare.rollouts.median(), "").at_most(0.4);
    report.row("Operand down per node, median", step(4).median(), "s").note(step(4).spread());
    report.row("Operand down per node, longest", step(4).most(), "s").at_most(2.0);
    report
        .row("Operand down for a crashing revision, median", crashes.median(), "s")
        .at_most(8.0)
        .note(crashes.spread());
    report
        .row("Change to Progressing, p95", noticed.percentile(95), "ms")
        .at_most(100.0)
        .note(format!("{}; {PAUSED_EDITS} of them while paused", noticed.spread()));
    report.row("Requests per rollout, most", requests.most(), "").at_most(80.0).note(requests.spread());
    report.row("Requests in a settled minute", idle.count(), "").at_most(0.0);
    report.row("Restarts per node for three edits in 0.9 s", restarts.most(), "").at_most(1.0);
    report.row("Controller memory, peak", memory.most(), "MB").at_most(20.0);
    report.row("Image, uncompressed", image as f64 / 1e6, "MB").at_most(20.0);

    report.section("Where a node's seconds go, median", Kubelets::Real);
    for (index, (title, meaning)) in STEPS.into_iter().enumerate() {
        report.row(title, step(index).median(), "s").note(format!("{}  {meaning}", step(index).spread()));
    }
    report.section("The requests of the costliest rollout", Kubelets::Real);
    let costliest = rollouts.iter().map(|rollout| &rollout.requests).max_by(|a, b| a.count().total_cmp(&b.count()));
    for (kind, count) in costliest.map(Requests::kinds).unwrap_or_default() {
        report.row(kind, count as f64, "");
    }
    Ok(())
}

fn to_progressing(watches: &Watches, edited: Instant) -> Result<Duration> {
    let is_progressing = |operator: &Value| condition(operator, "Progressing")["status"] == "True";
    Ok(watches.operators.first(SET, edited, "Progressing", is_progressing)? - edited)
}

fn roll(cluster: &Cluster, watches: &Watches, set: &mut Set) -> Result<Rollout> {
    let mark = cluster.audit_mark()?;
    let ((edited, done), swaps) = timeline::during(cluster, SET, || {
        let edited = set.edit()?;
        Ok((edited, watches.sets.first(SET, edited, "the rollout's end", |seen| is_rolled_out(seen, set.revision))?))
    })?;
    set.settle()?;
    Ok(Rollout {
        total: done - edited,
        to_progressing: to_progressing(watches, edited)?,
        steps: steps(watches, edited, set.revision, &swaps)?,
        requests: Requests::since(cluster, mark)?,
    })
}

fn steps(
    watches: &Watches,
    edited: Instant,
    revision: u64,
    swaps: &BTreeMap<String, Vec<Swap>>,
) -> Result<Vec<[Duration; 7]>> {
    let mut swaps: Vec<(&String, &Vec<Swap>)> = swaps.iter().collect();
    swaps.sort_by_key(|(_, swaps)| swaps.first().map(|swap| swap.renamed));
    let (mut steps, mut last_record) = (Vec::new(), edited);
    for (node, swaps) in swaps {
        let [Swap { renamed, closed: Some(closed), opened: Some(opened), judged: Some(judged) }] = swaps[..] else {
            return Err(Error::Unmeasured(format!("revision {revision} on {node}: it was not one whole swap")));
        };
        let when = |what: &str, holds: &dyn Fn(&Value) -> bool| {
            watches
                .sets
                .first(SET, edited, what, |set| entries(set).any(|entry| entry["nodeName"] == **node && holds(entry)))
        };
        let staging = when("staging", &|entry| entry["attempt"].is_object())?;
        let staged = when("a token", &|entry| entry["attempt"]["token"].is_string())?;
        let committing = when("the commit", &|entry| entry["attempt"]["phase"] == "Committing")?;
        let recorded = when("the record", &|entry| entry["currentRevision"] == revision)?;
        let turn = staged.max(std::mem::replace(&mut last_record, recorded));
        steps.push([
            staged - staging,
            committing - turn,
            renamed - committing,
            closed - renamed,
            opened - closed,
            judged - opened,
            recorded - judged,
        ]);
    }
    Ok(steps)
}

/// How often each node restarts for edits to two keys and the spec.
fn burst(cluster: &Cluster, admin: &Admin, set: &mut Set) -> Result<Samples> {
    let ((), swaps) = timeline::during(cluster, SET, || {
        let first = set.edit()?;
        thread::sleep(BURST_GAP.saturating_sub(first.elapsed()));
        admin.patch(&format!("{CORE}/configmaps/{SET}"), &json!({"data": {"other.html": "burst"}}))?;
        thread::sleep((2 * BURST_GAP).saturating_sub(first.elapsed()));
        set.edit_spec(&json!({"forceRedeploymentReason": "burst"}))?;
        let done = set.until("to take in the edits", |seen| {
            seen["status"]["observedGeneration"] == seen["metadata"]["generation"]
                && condition(seen, "Progressing")["status"] == "False"
        })?;
        set.revision = done["status"]["latestAvailableRevision"].as_u64().unwrap_or_default();
        set.settle().map(drop)
    })?;
    Ok(Samples(swaps.values().map(|swaps| swaps.len() as f64).collect()))
}

/// For how long the port is closed on the node that gets a pod which exits at once, and falls back.
fn crash(cluster: &Cluster, set: &mut Set) -> Result<Duration> {
    let good = set.get()?["spec"]["template"].take();
    let mut bad = good.clone();
    bad["spec"]["containers"][0]["command"] = json!(["httpd", "--misspelt"]);
    let ((), swaps) = timeline::during(cluster, SET, || {
        set.edit_spec(&json!({"template": bad}))?;
        set.until("to halt", |seen| seen["status"]["haltedRevision"] == set.revision + 1).map(drop)
    })?;
    set.edit_spec(&json!({"template": good}))?;
    set.revision += 2;
    set.settle()?;
    let outage = swaps.values().find_map(|swaps| Some(swaps.last()?.opened? - swaps.first()?.closed?));
    outage.ok_or_else(|| Error::Unmeasured("a fallback: no node had one".into()))
}

fn paused_edits(watches: &Watches, set: &mut Set) -> Result<Vec<Duration>> {
    set.edit_spec(&json!({"rollout": {"paused": true}}))?;
    set.until("to pause", |seen| seen["status"]["observedGeneration"] == seen["metadata"]["generation"])?;
    let edit = |_| {
        let edited = set.edit()?;
        let noticed = to_progressing(watches, edited)?;
        watches
            .operators
            .first(SET, edited + noticed, "rest", |seen| condition(seen, "Progressing")["status"] == "False")?;
        Ok(noticed)
    };
    (0..PAUSED_EDITS).map(edit).collect()
}
