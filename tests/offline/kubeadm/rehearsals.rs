//! Which trials and stand-ins the pods of the real kubeadm get, and what each step of a swap does with them.

use std::io;
use std::task::Poll;

use serde_json::{Value, json};
use static_pod_operator::api::FailureOutcome;
use static_pod_operator::kubeadm::{Component, Config, Settings};
use static_pod_operator::manifest::{Manifest, container, flags};
use static_pod_operator::node::etcd::{Fault, Identity};
use static_pod_operator::node::rehearsal::{Endpoint, Route};
use static_pod_operator::node::tasks::{self, Checker, Reach, Switchboard, Usher, Watchdog};
use static_pod_operator::protocol::{Commit, Outcome, Report, UpgradeCheck};
use testbed::Release;

use super::rig::{BROKEN, Rig};
use super::{API, KEY, encrypting};

#[derive(Default)]
struct Board {
    refuses: bool,
    route: Option<Route>,
    is_admitting: bool,
    key: Option<String>,
}

impl Switchboard for Board {
    fn hold_endpoint(&mut self, endpoint: &Endpoint, _: Option<Identity>) -> Result<(), Fault> {
        self.key = Some(endpoint.key.clone());
        Ok(())
    }

    fn admit(&mut self, route: &Route) -> io::Result<Reach> {
        if self.refuses {
            return Err(io::ErrorKind::Unsupported.into());
        }
        (self.route, self.is_admitting) = (Some(route.clone()), true);
        Ok(Reach::Everyone)
    }

    fn tend(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn stop_admitting(&mut self) {
        self.is_admitting = false;
    }

    fn clear(&mut self) {
        self.route = None;
    }
}

/// A swap, one step of each of its processes at a time.
struct Swap<'a> {
    rig: &'a Rig,
    order: Commit,
    watchdog: Watchdog,
    usher: Usher,
    board: Board,
    /// Every double that has run, in order.
    doubles: Vec<Value>,
    /// Whether new connections went to a stand-in when the manifest was first replaced.
    was_covered: Option<bool>,
}

impl<'a> Swap<'a> {
    fn new(rig: &'a Rig) -> Self {
        let mut order = rig.stage(false, &json!({"budget": {"peers": [], "needed": 0}})).unwrap();
        (order.gate.rehearse, order.gate.deadline_seconds) = (true, 120);
        let (watchdog, usher) = (Watchdog::new(order.token.clone()), Usher::new(order.token.clone()));
        Self { rig, order, watchdog, usher, board: Board::default(), doubles: Vec::new(), was_covered: None }
    }

    fn step(&mut self) -> Option<Report> {
        let (rig, before) = (self.rig, self.rig.text());
        let report = rig.on_node(|node| tasks::commit(node, &self.order)).unwrap();
        if rig.text() != before {
            self.was_covered.get_or_insert(self.board.is_admitting);
        }
        let _ = rig.on_node(|node| self.watchdog.tick(node)).unwrap();
        let _ = rig.on_node(|node| self.usher.tick(node, &mut self.board)).unwrap();
        let new = doubles(rig).into_iter().find(|double| !self.doubles.contains(double));
        self.doubles.extend(new);
        if let Poll::Ready(report) = report { Some(report) } else { None }
    }

    fn finish(&mut self) -> Report {
        let report = (0..500).find_map(|_| self.step()).expect("the commit never ends");
        assert!(doubles(self.rig).is_empty() && self.board.route.is_none() && !self.board.is_admitting);
        report
    }

    /// Each double's role, and the value that it has for a flag.
    fn cast(&self, flag: &str) -> Vec<(&str, Option<String>)> {
        self.doubles.iter().map(|pod| (role(pod), last(pod, flag))).collect()
    }
}

fn role(pod: &Value) -> &str {
    pod["metadata"]["labels"]["staticpod.dev/role"].as_str().unwrap_or_default()
}

fn doubles(rig: &Rig) -> Vec<Value> {
    let pods = rig.manifests().into_iter().map(|manifest| manifest.as_value().clone());
    pods.filter(|pod| ["trial", "stand-in"].contains(&role(pod))).collect()
}

fn main(pod: &Value) -> &Value {
    container::main(pod, pod["metadata"]["labels"]["staticpod.dev/set"].as_str().unwrap())
}

fn last(pod: &Value, flag: &str) -> Option<String> {
    flags::read(main(pod)).remove(flag)?.pop()
}

/// An API server's node, with an etcd of its own.
fn stacked(spec: Value) -> Rig {
    let mut rig = Rig::new(API);
    let etcd = json!({"kind": "Pod", "metadata": {"name": "etcd", "namespace": "kube-system"}, "spec": {"containers": [{"image": "etcd:3.6"}]}});
    std::fs::write(rig.layout().manifests.join("etcd.yaml"), etcd.to_string()).unwrap();
    rig.spec = spec;
    rig
}

fn flagged(flags: Value) -> Value {
    json!({"overlay": Value::from_iter([("flags", flags)])})
}

#[test]
fn the_trial_of_an_ordinary_change_is_its_stand_in_and_nobody_takes_it_for_the_server() {
    let mut spec = flagged(json!({"event-ttl": "2h", "audit-log-path": "/audit.log", "shutdown-delay-duration": "9s"}));
    spec["overlay"]["mounts"] = json!({"/audit.log": {"hostPath": "/var/log/audit"}});
    let rig = stacked(spec);
    let mut swap = Swap::new(&rig);
    let report = swap.finish();
    assert_eq!((report.failure, report.caveat, swap.was_covered), (None, None, Some(true)));
    assert_eq!(swap.cast("event-ttl"), [("stand-in", Some("2h".into()))]);
    assert_eq!(swap.board.key, Some(format!("/registry/masterleases/{}", rig.flag("advertise-address").unwrap())));

    let (pod, text) = (&swap.doubles[0], swap.doubles[0].to_string());
    let port: u16 = last(pod, "secure-port").unwrap().parse().unwrap();
    assert!(
        !text.contains("control-plane") && !text.contains("kubeadm.kubernetes.io") && main(pod)["ports"].is_null(),
        "{pod:#}"
    );
    assert_eq!(
        ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| &main(pod)[probe]["httpGet"]["port"]),
        [port; 3]
    );
    assert_eq!(main(pod)["resources"]["requests"], json!({"cpu": "0", "memory": "0"}));
    assert_eq!(last(pod, "endpoint-reconciler-type").unwrap(), "none");
    assert!(text.contains("--shutdown-delay-duration=9s"), "the user's value is no longer parsed");
    assert_eq!(last(pod, "audit-log-path").unwrap(), "/staticpod-audit/audit-stand-in");
    assert!(Manifest::from(pod.clone()).host_paths().any(|it| it == ("/var/log/", "")));
}

#[test]
fn a_revision_that_may_write_otherwise_is_tried_on_an_empty_etcd_and_the_old_one_stands_in() {
    let mut rig = stacked(encrypting());
    let image =
        json!({"overlay": {"patch": {"spec": {"containers": [{"name": API, "image": "kube-apiserver:v1.99.0"}]}}}});
    for (spec, key) in
        [(encrypting(), "one"), (encrypting(), "two"), (flagged(json!({"storage-media-type": "x"})), ""), (image, "")]
    {
        let old = (rig.flag(KEY), rig.main()["image"].clone());
        (rig.spec, rig.inputs) = (spec, json!({"keys": {"config.yaml": key}}));
        let mut swap = Swap::new(&rig);
        assert_eq!((swap.finish().caveat, swap.was_covered), (None, Some(true)));
        let servers = |url: &str| Some(url.to_owned());
        let expected =
            [("trial", servers("unix:///staticpod-etcd/client:1")), ("stand-in", servers("https://127.0.0.1:2379"))];
        assert_eq!(swap.cast("etcd-servers"), expected, "{}", rig.spec);
        assert_eq!((last(&swap.doubles[1], KEY), main(&swap.doubles[1])["image"].clone()), old);
        assert_eq!(last(&swap.doubles[0], "etcd-keyfile"), None);
    }
}

#[test]
fn a_failed_trial_leaves_the_manifest_and_a_later_failure_is_covered() {
    let mut rig = stacked(flagged(json!({BROKEN: "typo"})));
    let before = rig.text();
    let mut swap = Swap::new(&rig);
    let failure = swap.finish().failure.unwrap();
    assert_eq!((failure.outcome, swap.was_covered, rig.text()), (FailureOutcome::FailedTrial, None, before.clone()));
    assert!(failure.message.contains("typo") && rig.drift().is_none(), "{failure:?}");

    // With no etcd of its own, the node cannot try this one.
    std::fs::remove_file(rig.layout().manifests.join("etcd.yaml")).unwrap();
    rig.spec = flagged(json!({BROKEN: "typo", "feature-gates": "A=true"}));
    let mut swap = Swap::new(&rig);
    let report = swap.finish();
    assert_eq!(
        (report.failure.unwrap().outcome, swap.was_covered, rig.text()),
        (FailureOutcome::FellBack, Some(true), before)
    );
    assert!(report.caveat.unwrap().starts_with("no trial, because it must not reach the cluster's etcd"));
}

#[test]
fn a_swap_that_lacks_something_goes_ahead_and_says_why() {
    let patched = |pod: Value| json!({"overlay": {"patch": Value::from_iter([("spec", pod)])}});
    let command = json!({"name": API, "livenessProbe": {"httpGet": null, "exec": {"command": ["curl"]}}});
    let plain = || flagged(json!({"v": 2}));
    for (spec, memory, refuses, roles, caveat) in [
        (
            plain(),
            699,
            false,
            &[][..],
            "no trial and no stand-in, because the node has 699 MiB of memory free, and needs 700",
        ),
        (plain(), 700, true, &["stand-in"], "no stand-in, because the kernel refuses its redirect"),
        (
            patched(json!({"containers": [{"name": "kms", "image": "kms:1"}]})),
            700,
            false,
            &[],
            "no trial and no stand-in, because the pod has more",
        ),
        (
            patched(json!({"containers": [command]})),
            700,
            false,
            &["trial"],
            "no stand-in, because a probe that runs a command",
        ),
        (
            flagged(json!({"bind-address": "10.0.0.1"})),
            700,
            false,
            &["trial"],
            "no stand-in, because --bind-address changes",
        ),
    ] {
        let mut rig = stacked(spec);
        rig.free_memory = memory << 20;
        let mut swap = Swap::new(&rig);
        swap.board.refuses = refuses;
        let report = swap.finish();
        assert!(report.failure.is_none() && report.caveat.as_ref().unwrap().starts_with(caveat), "{report:?}");
        assert_eq!(
            (swap.doubles.iter().map(role).collect::<Vec<_>>(), swap.was_covered),
            (roles.to_vec(), Some(false))
        );
    }
}

#[test]
fn the_trial_of_a_controller_can_take_no_lease() {
    for name in ["kube-controller-manager", "kube-scheduler"] {
        let mut rig = Rig::new(name);
        rig.spec = flagged(json!({"leader-elect": false, "feature-gates": "CoordinatedLeaderElection=true"}));
        let mut swap = Swap::new(&rig);
        assert_eq!(swap.finish().caveat, None);
        assert_eq!(swap.cast("leader-elect"), [("trial", Some("true".into()))]);
        assert!(last(&swap.doubles[0], "leader-elect-resource-namespace").unwrap().contains('.'));
        assert_eq!(last(&swap.doubles[0], "feature-gates").unwrap(), "CoordinatedLeaderElection=false");
        assert_eq!(rig.flag("leader-elect").unwrap(), "false");
    }
}

#[test]
fn a_new_revision_at_any_step_leaves_no_swap_uncovered_and_no_double_behind() {
    for steps in 0.. {
        let mut rig = stacked(flagged(json!({"v": 2})));
        let mut first = Swap::new(&rig);
        if (0..steps).any(|_| first.step().is_some()) {
            return assert!(steps > 5);
        }
        let Swap { mut watchdog, mut usher, mut board, .. } = first;
        rig.spec = flagged(json!({"v": 3}));
        let mut second = Swap::new(&rig);
        let step = |_| {
            let _ = rig.on_node(|node| watchdog.tick(node)).unwrap();
            let _ = rig.on_node(|node| usher.tick(node, &mut board)).unwrap();
            second.step()
        };
        let report = (0..500).find_map(step).unwrap();
        assert_eq!(
            (report.failure, second.was_covered, rig.flag("v").unwrap()),
            (None, Some(true), "3".into()),
            "{steps}"
        );
        assert!(doubles(&rig).is_empty() && board.route.is_none(), "{steps}");
    }
}

#[test]
fn a_trial_that_fails_with_the_running_pod_halts_nothing() {
    let rig = stacked(flagged(json!({BROKEN: "no etcd"})));
    let mut swap = Swap::new(&rig);
    while swap.doubles.is_empty() {
        assert!(swap.step().is_none());
    }
    rig.edit(|main| flags::set(main, BROKEN, &["no etcd".into()]));
    let report = swap.finish();
    assert!(report.failure.is_none() && matches!(report.outcome, Outcome::Refused { .. }), "{report:?}");
}

#[test]
fn a_swap_whose_watchdog_has_died_holds_the_next_only_for_a_while() {
    let mut rig = stacked(flagged(json!({"v": 2})));
    let mut first = Swap::new(&rig);
    while first.was_covered.is_none() {
        assert!(first.step().is_none());
    }
    rig.spec = flagged(json!({"v": 3}));
    let mut second = Swap::new(&rig);
    assert!((0..10).all(|_| second.step().is_none()) && rig.flag("v").unwrap() == "2");
    rig.clock.set(rig.clock.get() + 600_000);
    assert!(second.finish().caveat.unwrap().contains("gave no verdict") && rig.flag("v").unwrap() == "3");
}

#[test]
fn an_upgrade_check_tries_what_the_next_kubeadm_writes() {
    for name in [API, "kube-controller-manager", "kube-scheduler"] {
        let (mut rig, component) = (Rig::new(name), Component::named("kube-system", name).unwrap());
        rig.apply(
            json!({"overlay": {"flags": {"v": "${{ node.name }}"}, "mounts": {"/etc/keys": {"secret": "keys"}}}}),
        );
        rig.edit(|main| flags::set(main, "by-hand", &["1".into()]));
        let section = ["apiServer", "controllerManager", "scheduler"]
            [Component::ALL[1..].iter().position(|it| *it == component).unwrap()];
        rig.config[section]["extraArgs"].as_array_mut().unwrap().push(json!({"name": "newer", "value": "1"}));

        let mut pod = rig.pod();
        assert_eq!(Config::parse(&rig.config.to_string()).unwrap().remake(&mut pod, component), ["--by-hand"]);
        rig.kubeadm(Release::Newer);
        assert_eq!(Settings::of(&pod, component), Settings::of(&rig.pod(), component));
    }
}

#[test]
fn an_upgrade_check_removes_the_programs_of_checks_that_have_no_pod() {
    let rig = stacked(json!({}));
    let names = [".@.check-1.yaml.program", ".@.check-2.yaml.program.new", ".@.check-3.yaml.program", "@.check-3.yaml"];
    let files = names.map(|name| rig.layout().manifests.join(name.replace('@', API)));
    for file in &files {
        std::fs::write(file, "").unwrap();
    }
    let order =
        UpgradeCheck { tag: "v1.99.0".into(), config: None, etcd_image: None, image: "i".into(), most_pods: None };
    assert!(rig.on_node(|node| Checker::default().tick(node, &order)).unwrap().is_pending());
    assert_eq!(files.map(|file| file.exists()), [false, false, true, true]);
}
