//! The invariants that hold at every step. Each is numbered as in the documentation, which gives its scope.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;
use static_pod_operator::api::labels::{self, Role};
use static_pod_operator::api::{
    Condition, ContentHash, FailureOutcome, Finding, ManagementState, NodeName, NodeStatus, Phase, Revision,
    StaticPodSet, Token, Uid,
};
use static_pod_operator::engine::{Request, Verb};
use static_pod_operator::kinds::static_pod_set::PodView;
use static_pod_operator::protocol::Task;
use static_pod_operator::revision::revision_secret;

use crate::api::{Api, Kind};
use crate::budget::{Budget, Swap};
use crate::controls::Controls;
use crate::journal::Journal;
use crate::machine::{Author, Definition, Machine};
use crate::operand::SECRET;
use crate::ownership::{Before, Ownership};

/// What the status said when a node was told to commit.
#[derive(Clone)]
struct Commit {
    node_uid: Option<Uid>,
    is_removal: bool,
    crosses_one_way: bool,
    /// It went through the group's check, to stop a healthy pod.
    took_turn: bool,
}

#[derive(Clone, Default)]
pub struct Checks {
    pub budget: Budget,
    pub ownership: Ownership,
    controls: Controls,
    /// No fault is injected, and every revision is good.
    pub is_calm: bool,
    pub has_two_leaders: bool,
    /// Pods that someone other than the operator has deleted.
    pub lost_pods: BTreeSet<String>,
    /// Tokens that a node gave in mid-swap. Such a report is a claim, and needs no room in the budget.
    pub inherited: BTreeSet<Token>,
    created: BTreeSet<String>,
    /// By set: its floor when its PodDisruptionBudget was last written.
    floors: BTreeMap<String, usize>,
    commits: BTreeMap<Token, Commit>,
    /// By set UID and number: the hash when it was published.
    published: BTreeMap<(Uid, Revision), ContentHash>,
    one_way: BTreeSet<(Uid, Revision)>,
    sets: BTreeMap<String, Arc<StaticPodSet>>,
    seen_changes: usize,
    /// The machines that must have a manifest for a set.
    installed: BTreeSet<(NodeName, String)>,
}

fn leaks(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(SECRET),
        Value::Array(items) => items.iter().any(leaks),
        Value::Object(fields) => fields.values().any(leaks),
        _ => false,
    }
}

fn entry<'a>(set: &'a StaticPodSet, node: &NodeName) -> Option<&'a NodeStatus> {
    set.status().node_statuses.iter().find(|entry| entry.node_name == *node)
}

/// `planned` is the set that the plan saw.
pub fn before_request(planned: &StaticPodSet, request: &Request) {
    let (kind, name) = (Kind::of(request), &request.name);
    let may_hold_secrets = kind == Some(Kind::Secret);
    assert!(may_hold_secrets || !request.object().is_some_and(leaks), "invariant 14: secret bytes in: {request}");
    if kind.is_some() && request.needs_fence() {
        assert!(planned.spec.management_state != ManagementState::Unmanaged, "Unmanaged, and yet: {request}");
    }
    if kind == Some(Kind::Secret) && matches!(request.verb, Verb::Delete(_)) {
        // The set may change between the write that fences a plan and its delete.
        let status = planned.status();
        let by_nodes = status.members().flat_map(|entry| {
            let installation = &entry.installation;
            [entry.desire.desired_revision, installation.target_revision, installation.current_revision]
        });
        let mut needed = by_nodes.chain([
            status.publication.latest_available_revision,
            status.progress.stable_revision,
            planned.spec.rollout.pinned_revision,
        ]);
        let is_needed = needed.any(|r| r.is_some_and(|r| revision_secret(planned.name(), r) == *name));
        assert!(!is_needed, "invariant 11: {name} is deleted while in use");
    }
}

impl Checks {
    pub fn after_request(&mut self, api: &Api, set: &StaticPodSet, request: &Request, is_done: bool, log: &Journal) {
        if is_done && Kind::of(request) == Some(Kind::PodDisruptionBudget) {
            self.floors.insert(set.name().into(), set.spec.rollout.floor(set.status().members().count()));
        }
        match (&request.verb, Kind::of(request)) {
            (Verb::Evict(_), _) if !is_done => log.count("rollout refused by the budget"),
            (Verb::Create(object), Some(kind)) if is_done => {
                if object["metadata"]["annotations"][labels::ONE_WAY].is_string() {
                    let number = api.secrets.get(&request.name).unwrap().revision.as_ref().unwrap().number;
                    self.one_way.insert((set.uid(), number));
                }
                self.created_once(api, set, kind, &request.name);
            }
            _ => {}
        }
    }

    /// The budget counts pods, and must not take two guards of one node for two nodes.
    pub fn after_drain(&self, api: &Api, evicted: &PodView) {
        let set = &evicted.owner.set;
        if self.has_two_leaders || evicted.ending.is_some() || api.budget_floor(set).is_none() {
            return;
        }
        let own = api.guards(set).filter(|pod| pod.ready);
        let left: BTreeSet<&NodeName> = own.map(|pod| &pod.node).collect();
        assert!(left.len() >= self.floors[set], "invariant 6: {} is drained with only {left:?} left", evicted.node);
    }

    /// A second leader can stall between its fence and its create, for as long as the object lives.
    fn created_once(&mut self, api: &Api, set: &StaticPodSet, kind: Kind, name: &str) {
        let pod = api.pods.get(name);
        let is_live = api.sets.get(set.name()).is_some_and(|live| live.uid() == set.uid());
        // A budget comes and goes with the spec, and a prune that fails is retried under its name.
        let may_return = kind == Kind::PodDisruptionBudget || pod.is_some_and(|pod| pod.role == Role::Prune);
        if self.has_two_leaders || !is_live || may_return {
            return;
        }
        let is_first = self.created.insert(format!("{}/{name}", set.uid()));
        assert!(is_first || self.lost_pods.contains(name), "invariant 5: {name} is created a second time");
        if let Some(guard) = pod.filter(|pod| pod.role == Role::Guard) {
            let twins = api.pods.all().filter(|pod| (pod.role, &pod.owner) == (guard.role, &guard.owner));
            let successor = entry(set, &guard.node).and_then(|entry| entry.guarding.guard_successor.as_deref());
            let most = 1 + usize::from(successor == Some(name));
            assert!(twins.filter(|pod| pod.node == guard.node).count() <= most, "{} has a guard too many", guard.node);
        }
    }

    /// Judges each write to a set since the last call.
    pub fn after_step(&mut self, api: &Api, machine: impl Fn(&NodeName) -> Option<Machine>, journal: &Journal) {
        for change in &api.sets.log[std::mem::replace(&mut self.seen_changes, api.sets.log.len())..] {
            let Some(new) = &change.object else { continue };
            let old = self.sets.insert(change.name.clone(), new.clone());
            self.budget.follow(new);
            self.ownership.follow(new);
            let Some(old) = old.filter(|old| old.metadata.uid == new.metadata.uid) else { continue };
            self.publication(&old, new);
            self.removals(new);
            let is_degraded = new.status().condition("Degraded").is_some_and(Condition::is_true);
            assert!(!(self.is_calm && is_degraded), "invariant 12: a healthy rollout shows Degraded");
            for before in old.status().members() {
                let name = &before.node_name;
                let after = entry(new, name).filter(|after| after.membership.node_uid.is_some());
                let is_deleted =
                    api.nodes.get(name.as_str()).map(|node| &node.uid) != before.membership.node_uid.as_ref();
                if before.installation.is_swapping()
                    && !is_deleted
                    && after.is_none_or(|a| !a.installation.is_claimed())
                {
                    let state = machine(name).unwrap().state(new.name());
                    assert!(state.in_flight().is_none(), "invariant 8: the claim on {name} ends in mid-swap");
                }
                if let Some(after) = after.filter(|after| *after != before) {
                    assert!(
                        after.membership.node_uid == before.membership.node_uid,
                        "invariant 2: {name} is not blank"
                    );
                    describe(new, before, after, journal);
                    self.controls.judge(api, new, before, after);
                    self.progress(api, (&old, before), (new, after), journal);
                }
            }
        }
    }

    /// A node that has left has no entry, and so no claim.
    fn removals(&mut self, set: &StaticPodSet) {
        for former in &set.status().selection.former_members {
            let Some(token) = former.removal.as_ref().and_then(|removal| removal.token.clone()) else { continue };
            assert!(
                entry(set, &former.node_name).is_none_or(|it| it.membership.node_uid.is_none()),
                "a member is in removeFrom's hands"
            );
            let is_removal = set.spec.remove_from.contains(&former.node_name);
            self.commits.entry(token).or_insert(Commit {
                node_uid: None,
                is_removal,
                crosses_one_way: false,
                took_turn: false,
            });
        }
    }

    fn publication(&mut self, old: &StaticPodSet, new: &StaticPodSet) {
        let (before, after) = (&old.status().publication, &new.status().publication);
        assert!(after.latest_available_revision >= before.latest_available_revision, "invariant 3: numbers fall");
        let Some((number, hash)) = after.latest_available_revision.zip(after.latest_hash.as_ref()) else { return };
        let first = self.published.entry((new.uid(), number)).or_insert_with(|| hash.clone());
        assert!(first == hash, "invariant 3: revision {number} changes its content");
        assert!(
            before.latest_available_revision == Some(number) || before.latest_hash.as_ref() != Some(hash),
            "invariant 3: revision {number} has the content of the one before"
        );
    }

    fn progress(
        &mut self,
        api: &Api,
        (old, before): (&StaticPodSet, &NodeStatus),
        (new, after): (&StaticPodSet, &NodeStatus),
        journal: &Journal,
    ) {
        let (name, was, is) = (&after.node_name, &before.installation, &after.installation);
        let (status, rollout) = (new.status(), &new.spec.rollout);
        let latest = status.publication.latest_available_revision;
        if after.guarding.guard.as_ref().is_some_and(|it| before.guarding.guard_successor.as_ref() == Some(&it.name)) {
            journal.count("guard succeeded");
        }
        if is.last_failed_token != was.last_failed_token && is.last_failed_revision.is_some() {
            journal.count(match is.last_failed_reason {
                Some(FailureOutcome::FellBack) => "fell back",
                Some(FailureOutcome::FallbackFailed) => "fallback failed",
                _ => "left in place",
            });
            assert!(is.last_failed_revision != latest || status.is_halted(), "invariant 10: a failure halts nothing");
        }
        // Once the latest revision is stable, new nodes get it whatever the cap.
        if is.phase() == Some(Phase::Claimed)
            && !was.is_claimed()
            && is.target_revision == latest
            && status.progress.stable_revision != latest
        {
            let chosen = status.members().filter(|entry| entry.desire.desired_revision == latest);
            let updated = chosen.filter(|entry| {
                [entry.installation.current_revision, entry.installation.target_revision].contains(&latest)
            });
            assert!(
                updated.count() <= rollout.max_updated.unwrap_or(usize::MAX),
                "invariant 10: {name} exceeds maxUpdated"
            );
        }
        let Some(attempt) = is.attempt.as_ref().filter(|_| is.phase() == Some(Phase::Committing)) else { return };
        if was.phase() == Some(Phase::Committing) {
            return;
        }
        self.budget.decide(new, name, attempt.since.0);
        let took_turn = was.phase() == Some(Phase::Claimed) && attempt.finding == Some(Finding::Serving);
        let is_crossed = |(uid, number): &(Uid, Revision)| {
            *uid == new.uid()
                && self.published.contains_key(&(uid.clone(), *number))
                && is.current_revision < Some(*number)
                && Some(*number) <= attempt.revision
        };
        let commit = Commit {
            node_uid: after.membership.node_uid.clone(),
            is_removal: new.spec.management_state == ManagementState::Removed,
            crosses_one_way: self.one_way.iter().any(is_crossed),
            took_turn,
        };
        self.commits.insert(attempt.token.clone().unwrap(), commit);
        assert!(!rollout.skip_nodes.contains(name), "{name} is skipped, and yet updated");
        let is_inherited =
            was.is_claimed() || attempt.token.as_ref().is_some_and(|token| self.inherited.contains(token));
        if attempt.hash.is_none() && !is_inherited {
            // A Node's deletion ends its claim, though its entry stays for a moment.
            let exists =
                |entry: &&NodeStatus| api.nodes.all().any(|node| entry.membership.node_uid.as_ref() == Some(&node.uid));
            let claimed =
                status.members().filter(exists).filter(|entry| entry.installation.phase() == Some(Phase::Committing));
            let removing = claimed.filter(|entry| entry.installation.target_revision == Some(Revision(0))).count();
            assert!(removing <= rollout.allowance(status.members().count()), "invariant 13: too many removals");
        }
        if !took_turn {
            return;
        }
        let is_halted = old.status().progress.halted_revision == attempt.revision && status.is_halted();
        assert!(!rollout.paused && !is_halted, "invariant 10: {name} is updated while paused or halted");
        let guard = after.guarding.guard.as_ref().filter(|guard| guard.ready.is_some());
        let is_evicted = guard.is_none_or(|guard| api.pods.get(&guard.name).is_none());
        assert!(is_evicted, "invariant 6: {name} commits with its guard still counting towards drains");
        for other in api.sets.all().filter(|other| other.name() != new.name()) {
            let attempts = other.status().members().filter_map(|entry| entry.installation.attempt.as_ref());
            let mut tokens = attempts.filter(|a| a.phase == Phase::Committing).filter_map(|a| a.token.as_ref());
            journal.count("swap in a group");
            assert!(!tokens.any(|token| self.commits[token].took_turn), "two sets of one group swap at once");
        }
    }

    /// A person has changed the set's files on the machine.
    pub fn excuse(&mut self, machine: &Machine, set: &str) {
        self.budget.excuse(set, &machine.name);
        self.ownership.excuse(machine, set);
        if !machine.manifests.contains_key(set) {
            self.installed.remove(&(machine.name.clone(), set.into()));
        }
    }

    pub fn after_task(&mut self, api: &Api, swap: &Swap, before: &Before, journal: &Journal) {
        let (machine, site) = (&swap.node.machine, &swap.order.site);
        let (name, after) = (&machine.name, machine.manifests.get(&site.set));
        if before.manifest.as_ref().map(|before| &before.bytes) == after.map(|after| &after.bytes) {
            return;
        }
        let Task::Commit(order) = &swap.order.task else { panic!("only a commit may change the manifest on {name}") };
        self.ownership.after_commit(machine, &site.set, order, before, journal);
        let commit = &self.commits[&order.token];
        let is_same_node = api.nodes.get(name.as_str()).is_some_and(|node| Some(&node.uid) == commit.node_uid.as_ref());
        if let Some(set) = api.sets.get(&site.set).filter(|set| set.uid() == site.set_uid && is_same_node) {
            let is_claimed = entry(set, name).is_some_and(|entry| entry.installation.is_claimed());
            assert!(is_claimed, "invariants 7, 8: the manifest on {name} changes without a claim");
        }
        let Some(after) = after else {
            assert!(commit.is_removal, "invariant 13: the manifest on {name} is removed unasked");
            self.installed.remove(&(name.clone(), site.set.clone()));
            return journal.event("manifest removed", format_args!("{} on {name}", site.set));
        };
        self.installed.insert((name.clone(), site.set.clone()));
        let event = match (swap.was_serving, swap.node.firewall.is_some()) {
            (true, true) => "healthy pod replaced behind a firewall",
            (true, false) => "healthy pod replaced",
            (false, _) if before.manifest.is_some() => "broken pod replaced",
            (false, _) => "first install",
        };
        journal.event(event, format_args!("{} on {name}, now {} {:?}", site.set, after.id(), after.behaviour));
        self.budget.judge(swap);
    }

    pub fn after_watchdog(&mut self, machine: &Machine, before: &BTreeMap<String, Rc<Definition>>, journal: &Journal) {
        for (set, before) in before {
            let after = machine.manifests.get(set).expect("invariant 9: a watchdog removed the manifest");
            self.ownership.after_watchdog(machine, set, before, journal);
            if after.bytes != before.bytes {
                journal.event("manifest restored", format_args!("{set} on {}, now {}", machine.name, after.id()));
                let token = before.token.as_ref().filter(|_| before.author == Author::Operator);
                let is_one_way = token.is_some_and(|token| self.commits[token].crosses_one_way);
                assert!(!is_one_way, "invariant 10: {} falls back past a one-way revision", machine.name);
            }
        }
    }

    pub fn after_power_cut(&self, machine: &Machine) {
        for (_, set) in self.installed.iter().filter(|(node, _)| *node == machine.name) {
            // A first manifest is not promised to last before its watchdog has seen it.
            let is_promised = machine.state(set).swap.is_some();
            assert!(machine.manifests.contains_key(set) || !is_promised, "invariant 9: a power cut took the manifest");
        }
    }
}

fn describe(set: &StaticPodSet, before: &NodeStatus, after: &NodeStatus, journal: &Journal) {
    if journal.lines.is_some() && (before.installation != after.installation || before.desire != after.desire) {
        journal.note(format_args!("    {}: {}", set.name(), summary(after)));
    }
}

pub fn summary(entry: &NodeStatus) -> String {
    let number = |revision: Option<Revision>| revision.map_or("-".into(), |revision| revision.to_string());
    let now = &entry.installation;
    let attempt = now.attempt.as_ref().map(|attempt| (attempt.phase, number(attempt.revision), attempt.finding));
    format!(
        "{} desired {} current {} target {} failed {} {:?} attempt {attempt:?}",
        entry.node_name,
        number(entry.desire.desired_revision),
        number(now.current_revision),
        number(now.target_revision),
        number(now.last_failed_revision),
        now.last_failed_reason,
    )
}
