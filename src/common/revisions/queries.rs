//! The objects that revisions are made from: which to watch, and which to fetch.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::DynamicObject;
use serde_json::{Value, json};
use std::sync::Arc;

use crate::api::{ObjectRef, Revision};
use crate::common::{CONFIG_MAPS, ObjectView, SECRETS};
use crate::engine::{Change, Collection, Fetch, Filter, Form, Query, View, World, parse};
use crate::revision::{Content, DecodeError, Input, InputKind, InputRef, Recipe, Salt, inputs_of};

/// An object that `spec.inputs` observes. Deliberately not `Debug`: it may be a Secret.
#[derive(PartialEq)]
pub struct InputObject(pub Value);

impl View for InputObject {
    fn from_object(mut object: DynamicObject) -> Option<Self> {
        object.metadata.managed_fields = None;
        Some(Self(json!(object)))
    }
}

/// A revision's Secret, decoded once for all plans.
pub struct RevisionContent(pub Result<Arc<Content>, DecodeError>, String);

impl From<Input> for RevisionContent {
    fn from(secret: Input) -> Self {
        Self(Content::decode(|key| secret.data.get(key).cloned()).map(Arc::new), secret.resource_version)
    }
}

impl PartialEq for RevisionContent {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl View for RevisionContent {
    fn from_object(object: DynamicObject) -> Option<Self> {
        Input::from_object(object).map(Self::from)
    }
}

impl View for Input {
    fn from_object(object: DynamicObject) -> Option<Self> {
        if object.types.as_ref()?.kind == SECRETS.kind {
            parse::<Secret>(object).map(Self::from)
        } else {
            parse::<ConfigMap>(object).map(Self::from)
        }
    }
}

impl From<ConfigMap> for Input {
    fn from(map: ConfigMap) -> Self {
        let text = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
        let binary = map.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0));
        Self { resource_version: map.metadata.resource_version.unwrap_or_default(), data: text.chain(binary).collect() }
    }
}

impl From<Secret> for Input {
    fn from(secret: Secret) -> Self {
        let binary = secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0));
        // Only a Secret that has not been through the API server has this.
        let text = secret.string_data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
        Self {
            resource_version: secret.metadata.resource_version.unwrap_or_default(),
            data: binary.chain(text).collect(),
        }
    }
}

pub(super) fn collection(kind: InputKind) -> &'static Collection<ObjectView> {
    match kind {
        InputKind::ConfigMap => &CONFIG_MAPS,
        InputKind::Secret => &SECRETS,
    }
}

/// Reads a ConfigMap or Secret whole, as a `V`.
pub fn input_query<V: View>(namespace: &str, object: &InputRef) -> Query {
    let query = Query::new::<V>("v1", collection(object.kind).kind, Form::Whole);
    query.within(Some(namespace)).only(Filter::Get(object.name.clone()))
}

/// One watch serves all the inputs that read an object. Being by name, it can be granted for that object alone.
pub fn source_query(object: &ObjectRef) -> Query {
    let query = Query::new::<InputObject>(object.api_version.clone(), object.kind.clone(), Form::Discovered);
    query.within(object.namespace.as_deref()).only(Filter::Name(object.name.clone()))
}

/// Those of the subject's namespace.
pub fn watches(namespace: &str) -> [Query; 2] {
    [CONFIG_MAPS.query(namespace), SECRETS.query(namespace)]
}

/// The watches for `spec.inputs`.
pub fn sources(recipe: Recipe) -> impl Iterator<Item = Query> {
    recipe.sources().map(|source| source_query(&source))
}

pub fn concerns(recipe: Recipe, change: &Change) -> bool {
    let is_used = |kind: InputKind| {
        change.of(collection(kind), recipe.subject).is_some_and(|view| {
            view.owner.as_ref().is_some_and(|owner| owner.is(recipe.subject))
                || (kind == InputKind::Secret && Salt::secret().name == change.key)
                || inputs_of(recipe).iter().any(|input| input.kind == kind && input.name == change.key)
        })
    };
    is_used(InputKind::ConfigMap)
        || is_used(InputKind::Secret)
        || (change.query.form == Form::Discovered && sources(recipe).any(|source| source == *change.query))
}

/// The objects, other than revisions, whose content a subject's plans read.
pub(super) fn plain_inputs(recipe: Recipe) -> impl Iterator<Item = InputRef> {
    let observed = recipe.publication.inputs_hash.as_ref().map(|hash| recipe.observed_secret(hash));
    inputs_of(recipe).into_iter().chain(observed).chain([Salt::secret()])
}

/// `None` if the object does not exist.
pub(super) fn fetch<V: View>(world: &World, namespace: &str, object: &InputRef) -> Option<Fetch> {
    let version = world.within(collection(object.kind), namespace).get(&object.name)?.resource_version.clone();
    Some(Fetch { query: input_query::<V>(namespace, object), version })
}

/// The inputs, the latest and the pinned revision, and `others`.
pub fn fetches(world: &World, recipe: Recipe, others: impl IntoIterator<Item = Option<Revision>>) -> Vec<Fetch> {
    let own = [recipe.publication.latest_available_revision, recipe.pinned_revision];
    let revisions: std::collections::BTreeSet<Revision> = own.into_iter().chain(others).flatten().collect();
    let revision = |number| fetch::<RevisionContent>(world, recipe.namespace(), &recipe.revision_secret(number));
    let inputs = plain_inputs(recipe).filter_map(|input| fetch::<Input>(world, recipe.namespace(), &input));
    inputs.chain(revisions.into_iter().filter_map(revision)).collect()
}
