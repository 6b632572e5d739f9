//! What revisions are made from, whichever kind asks for them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde_json::Value;

use super::{Input, InputKind, InputRef, Observed, deployment, overlay, revision_secret};
use crate::api::{
    ContentHash, FallbackPolicy, InputSpec, ManagementState, ObjectRef, Overlay, Override, Publication, Revision,
    RevisionedDeployment, StaticPodSet, Subject, SubjectKind,
};

static NO_VOLUMES: BTreeSet<String> = BTreeSet::new();
static NO_CHANGES: LazyLock<Overlay> = LazyLock::new(Overlay::default);
static NOTHING_OBSERVED: Observed = Observed::NOTHING;

#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    pub subject: &'a dyn Subject,
    /// Null for an overlay.
    pub template: &'a Value,
    pub overlay: Option<&'a Overlay>,
    pub eject_to: Option<&'a str>,
    pub inputs: &'a [InputSpec],
    /// The values of `inputs`. There are none until [`Recipe::with`] gives them.
    pub observed: &'a Observed,
    pub vars: &'a BTreeMap<String, String>,
    pub overrides: &'a [Override],
    pub expand: &'a BTreeSet<String>,
    pub live_volumes: &'a BTreeSet<String>,
    pub force_redeployment_reason: &'a str,
    pub pinned_revision: Option<Revision>,
    pub is_one_way: bool,
    pub management_state: ManagementState,
    pub publication: &'a Publication,
}

impl<'a> From<&'a StaticPodSet> for Recipe<'a> {
    fn from(set: &'a StaticPodSet) -> Self {
        let spec = &set.spec;
        let recipe = Self {
            subject: set,
            template: &spec.template,
            overlay: spec.overlay.as_ref(),
            eject_to: spec.eject_to.as_deref(),
            inputs: &spec.inputs,
            observed: &NOTHING_OBSERVED,
            vars: &spec.vars,
            overrides: &spec.overrides,
            expand: &spec.expand,
            live_volumes: &spec.live_volumes,
            force_redeployment_reason: &spec.force_redeployment_reason,
            pinned_revision: spec.rollout.pinned_revision,
            is_one_way: spec.fallback.policy == FallbackPolicy::Never,
            management_state: set.management_state(),
            publication: &set.status().publication,
        };
        match (recipe.overlay, recipe.eject_to) {
            // Nothing will keep them current any more.
            (_, Some(_)) => Self { live_volumes: &NO_VOLUMES, ..recipe },
            (Some(_), None) if spec.management_state == ManagementState::Removed => Self {
                overlay: Some(&NO_CHANGES),
                overrides: &[],
                expand: &NO_VOLUMES,
                live_volumes: &NO_VOLUMES,
                pinned_revision: None,
                ..recipe
            },
            _ => recipe,
        }
    }
}

impl<'a> From<&'a RevisionedDeployment> for Recipe<'a> {
    fn from(object: &'a RevisionedDeployment) -> Self {
        let spec = &object.spec;
        Self {
            subject: object,
            template: &spec.template,
            overlay: None,
            eject_to: None,
            inputs: &spec.inputs,
            observed: &NOTHING_OBSERVED,
            vars: &spec.vars,
            overrides: &[],
            expand: &spec.expand,
            live_volumes: &NO_VOLUMES,
            force_redeployment_reason: &spec.force_redeployment_reason,
            pinned_revision: spec.pinned_revision,
            is_one_way: false,
            management_state: spec.management_state,
            publication: &object.status().publication,
        }
    }
}

impl<'a> Recipe<'a> {
    #[must_use]
    pub fn with(self, observed: &'a Observed) -> Self {
        Self { observed, ..self }
    }

    pub fn name(&self) -> &'a str {
        self.subject.name()
    }

    pub fn namespace(&self) -> &'a str {
        self.subject.operand_namespace()
    }

    pub fn is_deployment(&self) -> bool {
        self.subject.subject_kind() == SubjectKind::RevisionedDeployment
    }

    /// The path of `pinned_revision` in the object.
    pub fn pin_field(&self) -> &'static str {
        if self.is_deployment() { "spec.pinnedRevision" } else { "spec.rollout.pinnedRevision" }
    }

    /// Starts the name of each of its Secrets. No subject's name has a dot, so two kinds' Secrets never collide.
    pub fn stem(&self) -> String {
        if self.is_deployment() { deployment::stem(self.name()) } else { self.name().into() }
    }

    pub fn revision_secret(&self, revision: Revision) -> InputRef {
        InputRef { kind: InputKind::Secret, name: revision_secret(&self.stem(), revision) }
    }

    /// The Secret that holds one set of values of `inputs`.
    pub fn observed_secret(&self, hash: &ContentHash) -> InputRef {
        InputRef { kind: InputKind::Secret, name: format!("{}.inputs-{hash}", self.stem()) }
    }

    /// The objects to watch for it.
    pub fn sources(&self) -> impl Iterator<Item = ObjectRef> + use<'a> {
        let is_managed = self.management_state == ManagementState::Managed;
        self.inputs.iter().filter(move |_| is_managed).filter_map(InputSpec::source)
    }

    /// Whether a volume that names `input` gets a copy from another namespace.
    pub(super) fn copies(&self, input: &InputRef) -> bool {
        let is_it = |spec: &InputSpec| spec.copy.as_ref().is_some_and(|copy| copy.kind == input.kind);
        self.inputs.iter().any(|spec| spec.name == input.name && is_it(spec))
    }

    pub(super) fn copy(&self, input: &InputRef) -> Option<&'a Input> {
        self.observed.get(&input.name).map(|held| &held.content)
    }

    /// The template, with everything that reads a ConfigMap or Secret written as a volume.
    pub(super) fn lowered(&self) -> Cow<'a, Value> {
        match self.overlay {
            Some(given) => Cow::Owned(overlay::volumes(given)),
            None if self.is_deployment() => Cow::Owned(deployment::lower(self.template.clone())),
            None => Cow::Borrowed(self.template),
        }
    }

    /// The path of the template or the overlay in the object.
    pub fn field(&self) -> &'static str {
        if self.overlay.is_some() { "spec.overlay" } else { "spec.template" }
    }

    /// The volume that an entry of `expand` or `live_volumes` stands for.
    pub(super) fn volume_of(&self, entry: &str) -> String {
        if self.overlay.is_some() && entry.starts_with('/') { overlay::volume_name(entry) } else { entry.into() }
    }

    pub(super) fn live_names(&self) -> BTreeSet<String> {
        self.live_volumes.iter().map(|entry| self.volume_of(entry)).collect()
    }

    pub(super) fn expanded_names(&self) -> BTreeSet<String> {
        self.expand.iter().map(|entry| self.volume_of(entry)).collect()
    }
}
