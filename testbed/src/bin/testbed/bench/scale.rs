//! Many nodes in one set, and many sets on three nodes.

use std::time::Duration;

use serde_json::json;
use static_pod_operator::api::MOST_NODES;
use testbed::{Fault, FaultProxy, Rule, kubelets::BROKEN_FLAG, wait_for};

use super::{
    admin::PATIENCE,
    report::{Kubelets, Report, Samples},
    rig::Rig,
    usage::{self, Memory, Requests},
    workload::{Set, entries},
};
use crate::{
    demo::{self, OPERATOR},
    error::Result,
};

const MOST_MEMORY: f64 = 40.0;
const MOST_SECONDS: f64 = 45.0;
/// How much two runs of the same rollout may differ.
const NOISE: f64 = 1.25;

pub fn nodes(report: &mut Report) -> Result<()> {
    report.section("One set, maxUnavailable 10%", Kubelets::Simulated);
    let mut smaller = None;
    for count in [30, 300] {
        let rig = Rig::boot(count)?;
        let operator = rig.operator()?;
        let mut set = Set::create(&rig.admin, "web", |spec| spec["rollout"]["maxUnavailable"] = json!("10%"))?;
        set.settle()?;
        let mark = rig.cluster.audit_mark()?;
        let time = set.roll()?;
        set.settle()?;
        let requests = Requests::since(&rig.cluster, mark)?;
        let (per_node, writes) = (requests.count() / count as f64, requests.status_writes());

        report.row(format!("{count} nodes: rollout"), time.as_secs_f64(), "s").at_most(MOST_SECONDS);
        let most_down = rig.kubelets.record("web").most_down;
        report.row(format!("{count} nodes: most down at once"), most_down as f64, "").at_most(count as f64 / 10.0);
        report.row(format!("{count} nodes: requests"), requests.count(), "");
        report.row(format!("{count} nodes: status writes"), writes, "");
        report.row(format!("{count} nodes: memory, peak"), Memory::of(operator.pid())?.peak, "MB").at_most(MOST_MEMORY);
        if let Some((fewer_per_node, fewer_writes)) = smaller.replace((per_node, writes)) {
            report.row("Growth of the requests per node", per_node / fewer_per_node, "times").at_most(1.0);
            report
                .row("Growth of the status writes", writes / fewer_writes, "times")
                .at_most(2.0)
                .note("ten batches either way");
        }
    }
    Ok(())
}

pub fn limit(report: &mut Report) -> Result<()> {
    report.section(&format!("One set on {MOST_NODES} nodes, all of which fail"), Kubelets::Simulated);
    let rig = Rig::boot(MOST_NODES)?;
    let operator = rig.operator()?;
    rig.kubelets.set_operand_log(&format!("{}\n", "error ".repeat(30)).repeat(20));
    let mut set = Set::create(&rig.admin, "web", |spec| {
        spec["rollout"]["deadlineSeconds"] = json!(1);
        spec["template"]["spec"]["containers"][0]["args"] = json!([BROKEN_FLAG]);
    })?;
    // A failure halts the revision only for nodes that have an earlier one to keep.
    let failed = set.until("to fail everywhere", |set| {
        entries(set).filter(|entry| entry["lastFailedMessage"].is_string()).count() == MOST_NODES
    })?;
    report
        .row("The set's size once all have failed", failed.to_string().len() as f64 / 1e6, "MB")
        .note("etcd takes 1.5");

    let mut template = failed["spec"]["template"].clone();
    template["spec"]["containers"][0]["args"] = json!([]);
    let mended = set.edit_spec(&json!({"template": template, "rollout": {"deadlineSeconds": 300}}))?;
    set.revision += 1;
    set.settle()?;
    report.row("Recovery by the next revision", mended.elapsed().as_secs_f64(), "s");
    report.row("Memory, peak", Memory::of(operator.pid())?.peak, "MB");
    Ok(())
}

pub fn sets(report: &mut Report) -> Result<()> {
    report.section("Many sets on three nodes", Kubelets::Simulated);
    let mut fewer_watches = None;
    for count in [10, 100] {
        let rig = Rig::boot(3)?;
        let proxy = FaultProxy::start(&rig.cluster, OPERATOR, OPERATOR)?;
        let operator = rig.cluster.run_operator(&demo::operator_binary()?, proxy.kubeconfig())?;
        let create = |number: usize| Set::create(&rig.admin, &format!("set-{number:03}"), |_| {});
        let mut sets = (0..count).map(create).collect::<Result<Vec<_>>>()?;
        sets.iter().try_for_each(|set| set.settle().map(drop))?;
        let watches = usage::watches(&rig.cluster)?;

        let alone = roll_thrice(&mut sets[1])?;
        let stuck = proxy.add(Rule::new(Fault::Hold).path(&format!("{}/status", sets[0].name)));
        sets[0].edit()?;
        wait_for("a set to be stuck", PATIENCE, || Ok((proxy.fired(stuck) > 0).then_some(())))?;
        let beside = roll_thrice(&mut sets[2])?;

        let row = report.row(format!("{count} sets: watches"), watches, "");
        if let Some(fewer) = fewer_watches.replace(watches) {
            row.at_most(fewer);
        }
        report.row(format!("{count} sets: one set's rollout, median"), alone.median(), "s").note(alone.spread());
        let slowing = beside.median() / alone.median();
        report
            .row(format!("{count} sets: the same while another's writes hang"), slowing, "times")
            .at_most(NOISE)
            .note(beside.spread());
        report.row(format!("{count} sets: memory, peak"), Memory::of(operator.pid())?.peak, "MB");
    }
    Ok(())
}

fn roll_thrice(set: &mut Set) -> Result<Samples> {
    let roll = |_| -> Result<Duration> {
        let time = set.roll()?;
        set.settle().map(|_| time)
    };
    (0..3).map(roll).collect()
}
