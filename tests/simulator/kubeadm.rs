//! A node never undoes an upgrade that kubeadm has made.

use serde_json::{Value, json};
use static_pod_operator::api::{Adoption, FailureOutcome};
use static_pod_operator::node::SetFiles;
use static_pod_operator::node::tasks::{self, RestoreOptions};
use static_pod_operator::protocol::Outcome;

use crate::bench::{Bench, PREVIOUS, SET};
use crate::machine::layout;
use crate::operand::Behaviour::{self, CrashLoops, Good};
use crate::operand::NAMESPACE;

const OLD: &str = "operand:v1.33.4";
const NEW: &str = "operand:v1.34.3";

/// With `revisions` of the old image behind it, and then kubeadm's manifest of the new one.
fn upgraded(revisions: i32, behaviour: Behaviour) -> (Bench, Value) {
    let mut bench = Bench::after(0);
    bench.machine.images.extend([OLD.into(), NEW.into()]);
    bench.image = OLD;
    for number in 1..=revisions {
        bench.update(Some((number, Good))).unwrap();
    }
    let container = json!({
        "name": "main", "image": NEW, "args": [behaviour.text(0), "a", "b"], "readinessProbe": {"tcpSocket": {"port": 80}},
    });
    let labels = json!({"tier": "control-plane", "component": "kube-apiserver"});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": SET, "namespace": NAMESPACE, "labels": labels},
        "spec": {"hostNetwork": true, "containers": [container], "volumes": []},
    });
    bench.machine.put(&layout(SET).manifest(), Some(pod.to_string().as_bytes()));
    bench.tick_until("kubeadm's pod", |bench| bench.machine.is_in_step(SET));
    (bench, pod)
}

fn assert_refused(bench: &mut Bench, kubeadms: &Value) {
    let outcome = bench.update(Some((9, Good))).unwrap().outcome;
    let Outcome::Refused { message, .. } = outcome else { panic!("{outcome:?}") };
    assert!(message.contains(&format!("a downgrade from {NEW} to {OLD}")) && !message.contains("Repair"), "{message}");
    assert_eq!(bench.machine.manifests[SET].pod, *kubeadms);
}

#[test]
fn neither_repair_nor_replace_puts_an_older_image_over_kubeadms() {
    // With no revision behind it, the node has just joined.
    for (revisions, behaviour) in [(1, Good), (1, CrashLoops), (0, Good)] {
        let (mut bench, kubeadms) = upgraded(revisions, behaviour);
        (bench.takeover.repair, bench.takeover.adoption) = (true, Adoption::Replace);
        assert_refused(&mut bench, &kubeadms);

        // Staging takes the file over, and a rollback may come before the swap.
        bench.image = NEW;
        assert!(matches!(bench.stage(Some((2, Good))).unwrap().outcome, Outcome::Staged { .. }));
        bench.image = OLD;
        assert_refused(&mut bench, &kubeadms);

        bench.image = NEW;
        bench.update(Some((2, Good))).unwrap();
        assert!(bench.is_healthy() && bench.machine.manifests[SET].pod != kubeadms);
    }
}

#[test]
fn a_node_falls_back_to_kubeadms_pod_even_if_that_was_not_healthy() {
    for (behaviour, outcome) in [(Good, FailureOutcome::FellBack), (CrashLoops, FailureOutcome::FallbackFailed)] {
        let (mut bench, kubeadms) = upgraded(1, behaviour);
        (bench.takeover.repair, bench.image) = (true, NEW);
        assert_eq!(bench.update(Some((2, CrashLoops))).unwrap().failure.unwrap().outcome, outcome);
        assert_eq!(bench.machine.manifests[SET].pod, kubeadms);
    }
}

#[test]
fn the_drift_of_an_upgrade_shows_the_image_first_and_is_not_to_be_repaired() {
    let (mut bench, _) = upgraded(1, Good);
    let drift = bench.run(|node| tasks::drift(node, &SetFiles::open(node).unwrap(), None)).unwrap().unwrap().unwrap();
    assert!(drift.message.contains(&format!("changed: spec.containers[0].image is \"{NEW}\"")), "{}", drift.message);
    assert!(!drift.repairable && drift.manifest.is_some());
}

#[test]
fn restore_names_the_image_and_downgrades_only_by_force() {
    let (mut bench, kubeadms) = upgraded(2, Good);
    for options in [RestoreOptions::default(), PREVIOUS] {
        let refusal = bench.run(|node| tasks::restore(node, options)).unwrap().err().unwrap().to_string();
        assert!(refusal.contains(&format!("from {NEW} to {OLD}")) && refusal.contains("--force"), "{refusal}");
        assert_eq!(bench.machine.manifests[SET].pod, kubeadms);
    }
    let forced = RestoreOptions { previous: false, force: true };
    assert_eq!(bench.run(|node| tasks::restore(node, forced)).unwrap().unwrap().images, [OLD]);
    assert_eq!(bench.machine.manifests[SET].pod["spec"]["containers"][0]["image"], OLD);
}
