//! What the clients of a cluster's only API server lose when it is changed: by a bare rename, and by the operator.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::{Cluster, Component, Knocks, Options, wait_for};

use super::{
    admin::{Admin, PATIENCE},
    report::{Kubelets, Report},
    workload::{self, SETS, is_rolled_out},
};
use crate::{demo, error::Result};

const NODE: &str = "node-1";
const SET: &str = "kube-apiserver";
const TYPO: &str = "event-tll";

pub fn measure(report: &mut Report) -> Result<()> {
    report.section("The only API server, as kubeadm sets it up", Kubelets::Real);
    let cluster = Cluster::boot(Options::kubeadm())?;
    let address = cluster.api_server_address(NODE)?;
    let during = |work: &dyn Fn() -> Result<()>| -> Result<(Duration, Knocks)> {
        let (time, knocks) = cluster.knocking(&[address], || {
            let began = Instant::now();
            work().map(|()| began.elapsed())
        });
        Ok((time?, knocks))
    };
    let is_open = || cluster.connect(address, PATIENCE).is_ok();
    let rename =
        |flag: &str, value: &str| cluster.kubeadm_regenerate(NODE, Component::ApiServer, &[(flag, value)], None);
    let take_away = |flag: &str| {
        rename(flag, "2h")?;
        wait_for("the API server to stop", PATIENCE, || Ok((!is_open()).then_some(())))
    };
    let await_return = || -> Result<()> {
        wait_for("the API server to listen", PATIENCE, || Ok(is_open().then_some(())))?;
        Ok(cluster.wait_api_ready()?)
    };
    let bare_good = during(&|| take_away("event-ttl").map_err(Into::into).and_then(|()| await_return()))?;
    let bare_bad = during(&|| {
        take_away(TYPO)?;
        let has_complained = format!("grep -rqs 'unknown flag: --{TYPO}' /var/log/pods");
        wait_for("the error", PATIENCE, || cluster.node_shell(NODE, &has_complained).map(Some))?;
        rename("event-ttl", "3h")?;
        await_return()
    })?;

    cluster.load_image(demo::IMAGE)?;
    workload::install(&cluster)?;
    let admin = Admin::connect(&cluster)?;
    let until = |what: &str, holds: &dyn Fn(&Value) -> bool| -> Result<()> {
        Ok(wait_for(what, PATIENCE, || Ok(admin.get(&format!("{SETS}/{SET}")).ok().filter(holds).map(drop)))?)
    };
    let set = json!({"apiVersion": "staticpod.dev/v1alpha1", "kind": "StaticPodSet", "metadata": {"name": SET}, "spec": {"overlay": {}}});
    admin.post(SETS, &set)?;
    until("the set to take the pod over", &|set| is_rolled_out(set, 1))?;
    let edit =
        |flag: &str| admin.patch(&format!("{SETS}/{SET}"), &json!({"spec": {"overlay": {"flags": {flag: "4h"}}}}));
    let good = during(&|| {
        edit("event-ttl")?;
        until("the rollout", &|set| is_rolled_out(set, 2))?;
        let has_stand_in = "grep -qas -e '--secure-port=2[4]' /proc/[0-9]*/cmdline";
        Ok(wait_for("the stand-in to end", PATIENCE, || Ok(cluster.node_shell(NODE, has_stand_in).err().map(drop)))?)
    })?;
    let bad = during(&|| {
        edit(TYPO).and_then(|_| until("the error", &|set| set["status"].to_string().contains("unknown flag")))
    })?;

    for (title, (time, knocks), is_ours) in [
        ("Bare rename, a good change", &bare_good, false),
        ("Bare rename, a bad flag that is undone at once", &bare_bad, false),
        ("A good change", &good, true),
        ("A bad flag", &bad, true),
    ] {
        let row = report.row(format!("{title}: failed requests"), knocks.failures.len() as f64, "");
        row.note(format!("of {} in {:.1} s", knocks.sent, time.as_secs_f64()));
        if is_ours {
            row.at_most(0.0);
        }
    }
    report.row("A bad flag: its error is in the status after", bad.0.as_secs_f64(), "s").at_most(20.0);
    Ok(())
}
