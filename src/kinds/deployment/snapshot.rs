//! Everything that a plan may know about one `RevisionedDeployment`, and where it comes from.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::prune::Pruner;
use super::revision::RevisionReconciler;
use super::workload::DeploymentReconciler;
use super::{DEPLOYMENTS, DeploymentView, REPLICAS, ReplicaView};
use crate::api::conditions::DEPLOYMENT_PROGRESSING;
use crate::api::{
    ContentHash, ManagementState, Moment, Observation, Publication, Replicas, Revision, RevisionedDeployment,
    RevisionedDeploymentStatus, Subject, SubjectKind, Uid,
};
use crate::common::disruption::{BUDGETS, BudgetView};
use crate::common::revisions::{self, Revisioned, StoredObjects, secrets_of};
use crate::common::status::{self, ClusterOperatorState, Folded, StatusReconciler};
use crate::common::{NODES, NodeView, Visibility, is_synced};
use crate::engine::{Change, Collection, Fetch, Kind, Planner, Query, Snapshot, World, parts};
use crate::revision::{Recipe, Rendered, files_secret};

parts!(RevisionedDeploymentStatus { observation: Observation, publication: Publication, pods: Replicas });

#[derive(Clone)]
pub struct DeploymentSnapshot {
    pub now: Moment,
    pub object: Arc<RevisionedDeployment>,
    /// Those that match the selector.
    pub nodes: Vec<Arc<NodeView>>,
    /// Unless the namespace is visible, the fields from here to `budget` are empty and mean nothing.
    pub visibility: Visibility,
    pub stored: StoredObjects,
    /// The Deployment of its name, whoever's it is.
    pub deployment: Option<Arc<DeploymentView>>,
    pub pods: Vec<Arc<ReplicaView>>,
    /// The Secrets that pods read, by name.
    pub copies: BTreeMap<String, Uid>,
    pub budget: Option<Arc<BudgetView>>,
    pub cluster_operator: ClusterOperatorState,
}

impl DeploymentSnapshot {
    /// The Deployment, unless it is someone else's.
    pub fn own_deployment(&self) -> Option<&DeploymentView> {
        self.deployment.as_deref().filter(|found| found.is_owned_by(self.subject()))
    }

    pub(super) fn latest_pod(&self) -> Option<Rendered> {
        // The copy answers while there is no pod, and the pods while the copy is being made again.
        let is_in_use = |hash: &ContentHash| {
            self.copies.contains_key(&files_secret(self.object.name(), hash))
                || self.pods.iter().any(|pod| pod.hash.as_ref() == Some(hash))
        };
        self.stored
            .content(self.status().publication.latest_available_revision?)?
            .render_replica_keeping(is_in_use)
            .ok()
    }
}

fn namespace_watches(namespace: &str) -> Vec<Query> {
    let own = [DEPLOYMENTS.query(namespace), REPLICAS.query(namespace), BUDGETS.query(namespace)];
    own.into_iter().chain(revisions::watches(namespace)).collect()
}

impl Snapshot for DeploymentSnapshot {
    fn now(&self) -> Moment {
        self.now
    }

    fn subject(&self) -> &dyn Subject {
        &*self.object
    }
}

impl Kind for DeploymentSnapshot {
    type Subject = RevisionedDeployment;
    type Status = RevisionedDeploymentStatus;
    const SUBJECTS: Collection<RevisionedDeployment> =
        Collection::cluster(SubjectKind::API_VERSION, "RevisionedDeployment");
    const RECONCILERS: &'static [Planner] = &[
        Planner::of::<RevisionReconciler>(),
        Planner::of::<DeploymentReconciler>(),
        Planner::of::<Pruner>(),
        Planner::of::<StatusReconciler<Self>>(),
    ];

    fn watches(world: &World) -> Vec<Query> {
        let own = world.defines(RevisionedDeployment::DEFINITION).then(|| Self::SUBJECTS.all());
        let each = world.all(&Self::SUBJECTS).values().flat_map(|object| {
            namespace_watches(object.operand_namespace()).into_iter().chain(revisions::sources(object.into()))
        });
        each.chain(own).chain([NODES.all()]).chain(status::watch(world)).collect()
    }

    fn concerns(object: &RevisionedDeployment, change: &Change) -> bool {
        let is_namesake = change.of(&DEPLOYMENTS, object).is_some() || change.of(&BUDGETS, object).is_some();
        (is_namesake && change.key == object.name())
            || change.of(&REPLICAS, object).is_some_and(|pod| pod.owner == object.name())
            || change.of(&NODES, object).is_some_and(|node| object.spec.node_selector.matches(&node.labels))
            || revisions::concerns(object.into(), change)
            || status::concerns(object, change)
    }

    fn take(world: &World, object: Arc<RevisionedDeployment>, now: Moment) -> Option<Self> {
        let (name, namespace) = (object.name(), object.operand_namespace());
        let blind = Self {
            now,
            object: object.clone(),
            visibility: Visibility::of(world, &namespace_watches(namespace)).filter(|_| is_synced(world))?,
            nodes: world.all(&NODES).select(|node| object.spec.node_selector.matches(&node.labels)).collect(),
            stored: StoredObjects::default(),
            deployment: None,
            pods: Vec::new(),
            copies: BTreeMap::new(),
            budget: None,
            cluster_operator: ClusterOperatorState::of(world, name),
        };
        if blind.visibility != Visibility::Visible {
            return Some(blind);
        }
        Some(Self {
            stored: StoredObjects::take(world, (&*object).into()),
            deployment: world.within(&DEPLOYMENTS, namespace).shared(name),
            pods: world.within(&REPLICAS, namespace).select(|pod| pod.owner == name).collect(),
            copies: secrets_of(world, &*object, &files_secret(name, &ContentHash::default())),
            budget: world.within(&BUDGETS, namespace).shared(name),
            ..blind
        })
    }

    fn status(&self) -> &RevisionedDeploymentStatus {
        self.object.status()
    }

    fn fetches(world: &World, object: &RevisionedDeployment) -> Vec<Fetch> {
        revisions::fetches(world, object.into(), None)
    }
}

impl Revisioned for DeploymentSnapshot {
    fn recipe(&self) -> Recipe<'_> {
        Recipe::from(&*self.object)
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

impl Folded for DeploymentSnapshot {
    const PROGRESS: &'static str = DEPLOYMENT_PROGRESSING;

    fn shortfall(&self) -> Option<String> {
        let pods = &self.status().pods;
        let (ready, wanted) = (pods.ready_replicas.unwrap_or(0), pods.replicas.unwrap_or(0));
        (ready < wanted).then(|| format!("{ready} of {wanted} pods are ready"))
    }

    fn cluster_operator(&self) -> &ClusterOperatorState {
        &self.cluster_operator
    }

    fn is_reported(&self) -> bool {
        let status = self.status();
        status.pods.observed_revision == status.publication.latest_available_revision
            && status.pods.reported_generation == self.object.metadata.generation
    }

    fn management_state(&self) -> ManagementState {
        self.object.spec.management_state
    }

    fn stable_revision(&self) -> Option<Revision> {
        self.status().pods.stable_revision
    }
}
