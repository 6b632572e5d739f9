//! Every node replaced under a rollout, by a provider that boots and kills real ones.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};
use testbed::provider::{Provider, control_plane_set, machine_from, resize};
use testbed::{Cluster, Options};

use crate::lab::{Lab, Set, beside, project};

#[test]
#[ignore = "long: boots six nodes"]
fn a_new_template_replaces_every_node_during_a_rollout() {
    let Some(lab) = Lab::boot(Options::nodes(3)) else { return };
    let (cluster, old): (&Cluster, _) = (&lab, lab.node_names());
    lab.install_machine_api().unwrap();
    lab.kubectl(["apply", "-k", &project("manifests/machines")]).unwrap();
    let set = Set::web(&lab, "quorum", 8090, |spec| spec["deletionGate"] = json!(true));
    let mut masters = control_plane_set("default");
    for node in &old {
        lab.apply(&machine_from(&masters["spec"]["template"], node).to_string()).unwrap();
    }
    let provider = Provider::new(lab.kubeconfig(), "default", "/api/v1/pods").unwrap();
    let is_hooked =
        |machine: &Value| machine["spec"]["lifecycleHooks"]["preDrain"][0]["name"] == "staticpod.dev/quorum";
    lab.eventually("the hooks", || {
        provider.step(cluster).unwrap();
        provider.list().unwrap().into_iter().filter(is_hooked).count() == old.len()
    });
    masters["spec"]["state"] = json!("Active");
    lab.apply(&masters.to_string()).unwrap();
    set.settled(1);

    let serving = || {
        let is_up =
            |node: &&String| lab.connect((lab.node_ip(node).unwrap(), set.port), Duration::from_secs(1)).is_ok();
        let names = lab.node_names();
        // Asking a destroyed node would take a second in every round.
        names.iter().filter(|node| lab.node_path(node, "/init").unwrap().exists()).filter(is_up).count()
    };
    let fewest = AtomicUsize::new(usize::MAX);
    let (mut revision, mut nodes) = (1, 0);
    beside(
        // Asking twice keeps two outages in a row from looking like one.
        || _ = fewest.fetch_min(Some(serving()).filter(|count| *count >= 2).unwrap_or_else(serving), Relaxed),
        || {
            let patch = json!({"spec": resize("large")}).to_string();
            lab.kubectl(["patch", "cps", "masters", "--type=merge", "-p", &patch]).unwrap();
            for done in 1..=3 {
                lab.eventually(&format!("replacement {done}"), || {
                    provider.step(cluster).unwrap();
                    // A rollout starts as each new node arrives, and competes with the drain for the budget.
                    if lab.node_names().len() > old.len() + nodes {
                        (revision, nodes) = (revision + 1, nodes + 1);
                        set.serve(&format!("revision {revision}"));
                    }
                    let machines = provider.list().unwrap();
                    assert!((3..=4).contains(&machines.len()), "{machines:#?}");
                    machines.iter().filter(|machine| old.iter().any(|old| machine["metadata"]["name"] == *old)).count()
                        <= old.len() - done
                });
            }
            set.until("the old entries to go", |status| status.node_statuses.len() == 3);
            set.settled(revision);
        },
    );
    assert!(fewest.load(Relaxed) >= 2, "only {fewest:?} served");

    let mut new = lab.node_names().split_off(old.len());
    assert!(new.iter().all(|node| set.page(node).as_deref() == Some("revision 4")), "{new:?}");
    new.sort();
    let mut entries: Vec<String> =
        set.settled(4).node_statuses.iter().map(|entry| entry.node_name.to_string()).collect();
    entries.sort();
    assert_eq!(entries, new);
    let log = lab.audit_log().unwrap();
    let creates = log.iter().filter(|entry| {
        entry.verb == "create" && entry.resource == "machines" && !entry.dry_run && entry.user.contains("operator")
    });
    assert_eq!(creates.count(), 3);

    // The policy under which the garbage collector would take dependents, and wait for them.
    lab.run("delete cps masters --cascade=foreground --timeout=5m");
    let machines = provider.list().unwrap();
    assert_eq!(machines.iter().filter(|machine| machine["metadata"]["deletionTimestamp"].is_null()).count(), 3);
    assert!(machines.iter().all(|machine| machine["metadata"]["ownerReferences"].is_null()));
}
