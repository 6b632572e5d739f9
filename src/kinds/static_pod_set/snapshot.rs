//! Everything that a plan may know about one set, and where it comes from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::group::shares_group;
use super::job::{JOBS, JobView, has_jobs};
use super::member::Member;
use super::objects::budget_name;
use super::{ConfigView, PODS, PodView, RECONCILERS, owner};
use crate::api::conditions::NODE_INSTALLER_PROGRESSING;
use crate::api::labels::Role;
use crate::api::{
    ContentHash, ManagementState, Moment, NodeName, NodeStatus, Observation, Revision, StaticPodSet,
    StaticPodSetStatus, Subject, Uid,
};
use crate::common::disruption::{BUDGETS, BudgetView};
use crate::common::machines::{self, Fleet, MACHINES, MachineView};
use crate::common::revisions::{self, Lookup, Revisioned, StoredObjects, secrets_of};
use crate::common::status::{self, ClusterOperatorState, Folded};
use crate::common::{CONTROL_PLANES, NODES, NodeView, SECRETS, SETS, Visibility, is_synced};
use crate::engine::{Change, Collection, Fetch, Kind, Planner, Query, Snapshot, World};
use crate::kubeadm::{CONFIG_MAP, Component};
use crate::revision::{Content, Recipe, live_secret};

#[derive(Clone)]
pub struct SetSnapshot {
    pub now: Moment,
    pub set: Arc<StaticPodSet>,
    /// The other sets of its group.
    pub group: Vec<Arc<StaticPodSet>>,
    /// The sets in its `rollout.after`, and in theirs, by name.
    pub prerequisites: BTreeMap<String, Arc<StaticPodSet>>,
    /// The image that node-side pods run.
    pub image: Arc<str>,
    /// The names of the Secrets that give it.
    pub pull_secrets: Arc<[String]>,
    /// The Nodes that match the selector, have an entry, or have left with the pod.
    pub nodes: BTreeMap<NodeName, Arc<NodeView>>,
    /// Unless the namespace is visible, the fields from here to `budget` are empty and mean nothing.
    pub visibility: Visibility,
    pub pods: BTreeMap<String, Arc<PodView>>,
    pub jobs: BTreeMap<String, Arc<JobView>>,
    pub stored: StoredObjects,
    /// The Secrets that hold live volumes, by name.
    pub live_snapshots: BTreeMap<String, Uid>,
    pub budget: Option<Arc<BudgetView>>,
    pub cluster_operator: ClusterOperatorState,
    /// The Machines that its deletion gate has any business with.
    pub fleet: Fleet,
    /// The other sets that hold one of the Machines which this one holds from being drained.
    pub fellow_gates: Vec<SetSnapshot>,
    /// kubeadm's configuration, which is read only for a set that has one of its pods.
    pub kubeadm: Lookup<Arc<ConfigView>>,
    /// The Nodes on which kubeadm runs the pod, and that the selector leaves out.
    pub outsiders: Vec<NodeName>,
    /// Until when each node may be without its own API server.
    pub api_restarts: BTreeMap<NodeName, Moment>,
}

impl SetSnapshot {
    fn alone(world: &World, set: &Arc<StaticPodSet>, now: Moment) -> Option<Self> {
        let namespace = set.operand_namespace();
        // An API server that has lost its key cannot list Secrets, and mending it takes none.
        let secrets = world.store(&SECRETS.query(namespace));
        let is_keyless =
            owner::has_owner(set) && !secrets.synced && secrets.trouble.is_some() && !secrets.is_forbidden();
        let mut needed = namespace_watches(set);
        needed.retain(|query| !is_keyless || query.kind != SECRETS.kind);
        let config = world.store(&ConfigView::watch());
        let mut blind = Self {
            kubeadm: match config.typed().shared(CONFIG_MAP) {
                Some(view) => Lookup::Found(view),
                None if config.synced => Lookup::Absent,
                None => Lookup::Unread,
            },
            outsiders: Vec::new(),
            fellow_gates: Vec::new(),
            api_restarts: owner::api_restarts(world.all(&SETS).values()),
            now,
            set: set.clone(),
            visibility: Visibility::of(world, &needed).filter(|_| is_synced(world))?,
            group: world.all(&SETS).select(|other| shares_group(set, other)).collect(),
            prerequisites: prerequisites(world, set),
            image: world.image.clone(),
            pull_secrets: world.pull_secrets.clone(),
            nodes: world.all(&NODES).select(follows(set)).map(|node| (node.name.clone(), node)).collect(),
            pods: BTreeMap::new(),
            jobs: BTreeMap::new(),
            stored: StoredObjects::default(),
            live_snapshots: BTreeMap::new(),
            budget: None,
            cluster_operator: ClusterOperatorState::of(world, set.name()),
            fleet: Fleet::take(world, |machine| may_gate(set, machine)),
        };
        if blind.visibility != Visibility::Visible {
            return Some(blind);
        }
        let pods: Vec<Arc<PodView>> = world.within(&PODS, namespace).select(|pod| pod.owner.is(&**set)).collect();
        // A deleted Node's mirror pod stays for a while.
        let hosts = pods
            .iter()
            .filter(|pod| pod.kubeadm_spec.is_some())
            .filter_map(|pod| world.all(&NODES).get(pod.node.as_str()));
        let outsiders =
            hosts.filter(|node| !set.spec.node_selector.matches(&node.labels)).map(|node| node.name.clone());
        let strays = pods
            .iter()
            .filter(|pod| pod.role == Role::Operand && pod.hash.is_some() && !blind.nodes.contains_key(&pod.node));
        let strays: Vec<Arc<NodeView>> = strays.filter_map(|pod| world.all(&NODES).shared(pod.node.as_str())).collect();
        blind.nodes.extend(strays.into_iter().map(|node| (node.name.clone(), node)));
        let jobs = world.within(&JOBS, namespace).select(|job| job.owner.is(&**set));
        Some(Self {
            jobs: jobs.map(|job| (job.name.clone(), job)).collect(),
            outsiders: outsiders.collect(),
            pods: pods.into_iter().map(|pod| (pod.name.clone(), pod)).collect(),
            stored: StoredObjects::take(world, (&**set).into()),
            live_snapshots: secrets_of(world, &**set, &live_secret(set.name(), &ContentHash::default())),
            budget: world.within(&BUDGETS, namespace).shared(&budget_name(set)),
            ..blind
        })
    }

    /// The Node that an entry stands for: not a newer one of the same name.
    pub fn node_of(&self, entry: &NodeStatus) -> Option<&NodeView> {
        self.nodes
            .get(&entry.node_name)
            .map(Arc::as_ref)
            .filter(|node| entry.membership.node_uid.as_ref() == Some(&node.uid))
    }

    /// Whether a Node that is not Ready may only be waiting for its own API server.
    pub fn is_api_restarting(&self, node: &NodeName) -> bool {
        self.api_restarts.get(node).is_some_and(|end| self.now < *end)
    }

    pub fn pods_with(&self, role: Role) -> impl Iterator<Item = &PodView> {
        self.pods.values().map(Arc::as_ref).filter(move |pod| pod.role == role)
    }

    /// A pod's name follows from its node's, so there is at most one.
    pub fn mirror_on(&self, node: &NodeName) -> Option<&PodView> {
        self.pods_with(Role::Operand).find(|pod| pod.node == *node)
    }

    pub fn content(&self, revision: Revision) -> Option<&Content> {
        self.stored.content(revision)
    }
}

fn namespace_watches(set: &StaticPodSet) -> Vec<Query> {
    let namespace = set.operand_namespace();
    let jobs = has_jobs(set).then(|| JOBS.query(namespace));
    [PODS.query(namespace), BUDGETS.query(namespace)]
        .into_iter()
        .chain(revisions::watches(namespace))
        .chain(jobs)
        .collect()
}

fn prerequisites(world: &World, set: &StaticPodSet) -> BTreeMap<String, Arc<StaticPodSet>> {
    let (mut found, mut names) = (BTreeMap::new(), set.spec.rollout.after.clone());
    while let Some(name) = names.pop() {
        if let Some(other) = world.all(&SETS).shared(&name).filter(|_| !found.contains_key(&name)) {
            names.extend(other.spec.rollout.after.iter().cloned());
            found.insert(name, other);
        }
    }
    found
}

/// Whether `other` is a set that this one waits for, or may close a cycle with.
fn may_precede(set: &StaticPodSet, other: &StaticPodSet) -> bool {
    set.spec.rollout.after.iter().any(|name| name == other.name() || !other.spec.rollout.after.is_empty())
}

/// Whether what `other` does may be why a member of the set is not Ready.
fn explains_absence(set: &StaticPodSet, other: &StaticPodSet) -> bool {
    owner::serves_api(other) && set.status().members().any(|entry| entry.membership.node_ready != Some(true))
}

/// Whether the set's deletion gate has any business with the Machine.
fn may_gate(set: &StaticPodSet, machine: &MachineView) -> bool {
    set.spec.deletion_gate || machine.is_gated_by(set.name())
}

/// Whether a Node matches the selector, or has an entry.
fn follows(set: &StaticPodSet) -> impl Fn(&NodeView) -> bool {
    let formers = set.status().selection.former_members.iter().map(|former| &former.node_name);
    let entries: BTreeSet<&NodeName> =
        set.status().node_statuses.iter().map(|entry| &entry.node_name).chain(formers).collect();
    move |node| entries.contains(&node.name) || set.spec.node_selector.matches(&node.labels)
}

impl Snapshot for SetSnapshot {
    fn now(&self) -> Moment {
        self.now
    }

    fn subject(&self) -> &dyn Subject {
        &*self.set
    }
}

impl Kind for SetSnapshot {
    type Subject = StaticPodSet;
    type Status = StaticPodSetStatus;
    const SUBJECTS: Collection<StaticPodSet> = SETS;
    const RECONCILERS: &'static [Planner] = RECONCILERS;

    fn watches(world: &World) -> Vec<Query> {
        let each = world.all(&SETS).values().flat_map(|set| {
            let config = Component::of(set).map(|_| ConfigView::watch());
            namespace_watches(set).into_iter().chain(revisions::sources(set.into())).chain(config)
        });
        each.chain([SETS.all(), NODES.all()]).chain(status::watch(world)).chain(machines::watches(world)).collect()
    }

    fn concerns(set: &StaticPodSet, change: &Change) -> bool {
        change.of(&PODS, set).is_some_and(|pod| pod.owner.is(set))
            || change.of(&NODES, set).is_some_and(|node| follows(set)(node))
            || change.of(&SETS, set).is_some_and(|other| shares_group(set, other) || explains_absence(set, other) || may_precede(set, other))
            || change.of(&JOBS, set).is_some_and(|job| job.owner.is(set))
            || (Component::of(set).is_some() && *change.query == ConfigView::watch())
            || (change.of(&BUDGETS, set).is_some() && change.key == budget_name(set))
            || change.of(&MACHINES, set).is_some_and(|machine| may_gate(set, machine))
            || (set.has_gate() && change.of(&SETS, set).is_some_and(StaticPodSet::has_gate))
            // The gate waits for the replacement that one of them will make.
            || (set.spec.deletion_gate && change.of(&CONTROL_PLANES, set).is_some())
            || revisions::concerns(set.into(), change)
            || status::concerns(set, change)
    }

    fn take(world: &World, set: Arc<StaticPodSet>, now: Moment) -> Option<Self> {
        let mut seen = Self::alone(world, &set, now)?;
        let held = seen.fleet.iter().filter(|machine| machine.is_deleting() && machine.is_gated_by(seen.set.name()));
        let names: BTreeSet<&str> = held.flat_map(MachineView::gates).filter(|name| *name != seen.set.name()).collect();
        let others = names.into_iter().filter_map(|name| world.all(&SETS).shared(name));
        let others = others.filter(|other| other.has_gate()).filter_map(|other| Self::alone(world, &other, now));
        seen.fellow_gates = others.collect();
        Some(seen)
    }

    fn status(&self) -> &StaticPodSetStatus {
        self.set.status()
    }

    fn fetches(world: &World, set: &StaticPodSet) -> Vec<Fetch> {
        let at_work = set.status().members().map(|entry| &entry.installation).filter(|now| now.attempt.is_some());
        // The old pod's grace period is part of a swap's deadline.
        let attempts = at_work.flat_map(|now| [now.attempt.as_ref().and_then(|to| to.revision), now.current_revision]);
        revisions::fetches(world, set.into(), attempts.chain([set.status().progress.stable_revision]))
    }
}

impl Revisioned for SetSnapshot {
    fn recipe(&self) -> Recipe<'_> {
        Recipe::from(&*self.set)
    }

    fn stored(&self) -> &StoredObjects {
        &self.stored
    }

    fn visibility(&self) -> &Visibility {
        &self.visibility
    }

    fn observation(&self) -> &Observation {
        &self.status().observation
    }
}

impl Folded for SetSnapshot {
    const PROGRESS: &'static str = NODE_INSTALLER_PROGRESSING;

    fn shortfall(&self) -> Option<String> {
        let spec = &self.set.spec;
        if spec.management_state == ManagementState::Removed {
            return Some("the set's files have yet to be taken off".into());
        }
        let of_member = |member: Member| {
            let words = match () {
                () if spec.rollout.skip_nodes.contains(member.name()) || member.is_leaving => return None,
                () if !member.is_node_ready() => "is not Ready",
                () if !member.looks_up() => "has no ready pod",
                () if member.entry.guarding.drift.is_some() => "has drifted",
                () if member.lacks_live_volumes() => "lacks its live volumes",
                () => return None,
            };
            Some(format!("{} {words}", member.name()))
        };
        let uncleared = || self.status().absentees().find(|former| spec.remove_from.contains(&former.node_name));
        let of_former = || Some(format!("{} still has the pod", uncleared()?.node_name));
        Member::all(self).into_iter().find_map(of_member).or_else(of_former)
    }

    fn cluster_operator(&self) -> &ClusterOperatorState {
        &self.cluster_operator
    }

    fn is_reported(&self) -> bool {
        // The installer is the last to see a new spec or revision.
        let (generation, status) = (self.set.metadata.generation, self.set.status());
        status.progress.observed_revision == status.publication.latest_available_revision
            && status.progress.reported_generation == generation
    }

    fn management_state(&self) -> ManagementState {
        self.set.management_state()
    }

    fn stable_revision(&self) -> Option<Revision> {
        self.set.status().progress.stable_revision
    }
}
