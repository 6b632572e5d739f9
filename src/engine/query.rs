//! Which objects to watch or read, and how much of each to keep.

use std::any::{Any, type_name};
use std::borrow::Cow;
use std::cmp::Ordering;
use std::marker::PhantomData;
use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, TypeMeta};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tracing::error;

use crate::api::Subject;

/// The part of an object that plans read. A change to anything else, such as a heartbeat, wakes no plan.
pub trait View: Any + PartialEq + Send + Sync + Sized {
    /// `None` for an object that is of no concern.
    fn from_object(object: DynamicObject) -> Option<Self>;

    /// Its UID, until it is on its way out. By this a writer sees that its delete has reached the cache.
    fn standing_uid(&self) -> Option<&str> {
        None
    }
}

/// One at a time, so that an object which cannot be decoded does not fail a whole list.
pub fn parse<K: Resource + DeserializeOwned>(object: DynamicObject) -> Option<K> {
    let name = object.name_any();
    // `try_parse` would copy the data first.
    let DynamicObject { types, metadata, mut data } = object;
    data["metadata"] = json!(ObjectMeta { managed_fields: None, ..metadata });
    if let Some(TypeMeta { api_version, kind }) = types {
        (data["apiVersion"], data["kind"]) = (api_version.into(), kind.into());
    }
    serde_json::from_value(data).inspect_err(|problem| error!(name, "cannot read the object: {problem}")).ok()
}

impl<K: Subject + Resource + DeserializeOwned + PartialEq> View for K {
    fn from_object(mut object: DynamicObject) -> Option<Self> {
        object.metadata.annotations = None;
        // Anything made for one that is being deleted would only be collected again.
        object.metadata.deletion_timestamp.is_none().then(|| parse(object))?
    }
}

/// An object that is not being deleted, by its resource version.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Undeleted(String);

impl View for Undeleted {
    fn from_object(object: DynamicObject) -> Option<Self> {
        let meta = object.metadata;
        meta.deletion_timestamp.is_none().then(|| Self(meta.resource_version.unwrap_or_default()))
    }
}

/// For a resource that is only written.
#[derive(PartialEq)]
pub enum Unwatched {}

impl View for Unwatched {
    fn from_object(_: DynamicObject) -> Option<Self> {
        None
    }
}

/// A [`View`] of any type.
pub trait AnyView: Any + Send + Sync {
    fn equals(&self, other: &dyn AnyView) -> bool;
    fn stands_as(&self, uid: &str) -> bool;
}

impl<V: View> AnyView for V {
    fn equals(&self, other: &dyn AnyView) -> bool {
        other.downcast() == Some(self)
    }

    fn stands_as(&self, uid: &str) -> bool {
        self.standing_uid() == Some(uid)
    }
}

impl dyn AnyView {
    pub fn downcast<V: View>(&self) -> Option<&V> {
        (self as &dyn Any).downcast_ref()
    }
}

/// The objects of one resource, each seen as a `V`.
pub struct Collection<V> {
    api_version: &'static str,
    pub kind: &'static str,
    is_by_namespace: bool,
    label: Option<&'static str>,
    form: Form,
    view: PhantomData<fn() -> V>,
}

impl<V: View> Collection<V> {
    /// Has one watch for the whole cluster. Objects that have a namespace are kept by `namespace/name`.
    pub const fn cluster(api_version: &'static str, kind: &'static str) -> Self {
        Self { api_version, kind, is_by_namespace: false, label: None, form: Form::Whole, view: PhantomData }
    }

    /// Has a watch for each namespace in use.
    pub const fn namespaced(api_version: &'static str, kind: &'static str) -> Self {
        Self { is_by_namespace: true, ..Self::cluster(api_version, kind) }
    }

    #[must_use]
    pub const fn metadata_only(self) -> Self {
        Self { form: Form::Metadata, ..self }
    }

    #[must_use]
    pub const fn with_label(self, key: &'static str) -> Self {
        Self { label: Some(key), ..self }
    }

    /// The watch that serves a subject whose objects are in `namespace`.
    pub fn query(&self, namespace: &str) -> Query {
        Query {
            namespace: self.is_by_namespace.then(|| namespace.into()),
            filter: self.label.map_or(Filter::All, |key| Filter::Labels(key.into())),
            ..Query::new::<V>(self.api_version, self.kind, self.form)
        }
    }

    /// The query for every namespace.
    pub fn all(&self) -> Query {
        Query { namespace: None, ..self.query("") }
    }

    /// Whether `query` is what [`Collection::query`] gives, if it gives a `V`.
    pub(super) fn is_served_by(&self, query: &Query, namespace: &str) -> bool {
        query.kind == self.kind && query.namespace.as_deref() == self.is_by_namespace.then_some(namespace)
    }
}

/// A watch, or a direct read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    pub kind: Cow<'static, str>,
    pub api_version: Cow<'static, str>,
    pub namespace: Option<String>,
    pub filter: Filter,
    pub form: Form,
    decoder: Decoder,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Filter {
    All,
    /// A label selector.
    Labels(String),
    /// One object, by a field selector. That needs no right to `get`, and can be watched.
    Name(String),
    Get(String),
    /// The end of a container's log, as the `log` of an object that has the container's name. Nothing if it cannot be read.
    Log {
        pod: String,
        container: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Whole,
    Metadata,
    /// Whole, and of a kind that a user has named, so only discovery can say whether and where it is served.
    Discovered,
}

impl Query {
    pub fn new<V: View>(
        api_version: impl Into<Cow<'static, str>>,
        kind: impl Into<Cow<'static, str>>,
        form: Form,
    ) -> Self {
        let decoder = Decoder { view: type_name::<V>(), decode: |object| Some(Arc::new(V::from_object(object)?)) };
        Self { kind: kind.into(), api_version: api_version.into(), namespace: None, filter: Filter::All, form, decoder }
    }

    /// The same objects, of which only the metadata is read.
    #[must_use]
    pub fn metadata<V: View>(self) -> Self {
        Self {
            namespace: self.namespace,
            filter: self.filter,
            ..Self::new::<V>(self.api_version, self.kind, Form::Metadata)
        }
    }

    #[must_use]
    pub fn within(self, namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(Into::into), ..self }
    }

    #[must_use]
    pub fn only(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Right for every kind but a [`Form::Discovered`] one, whose plural may be irregular.
    pub fn resource(&self) -> ApiResource {
        let (group, version) = self.api_version.rsplit_once('/').unwrap_or(("", &self.api_version));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &self.kind))
    }

    pub fn decode(&self, object: DynamicObject) -> Option<Arc<dyn AnyView>> {
        (self.decoder.decode)(object)
    }

    /// An object's place in this query's store.
    pub fn key(&self, namespace: Option<&str>, name: &str) -> String {
        match namespace.filter(|_| self.namespace.is_none()) {
            Some(namespace) => format!("{namespace}/{name}"),
            None => name.into(),
        }
    }
}

/// Compared by name, since the address of a function says nothing.
#[derive(Clone, Debug)]
struct Decoder {
    view: &'static str,
    decode: fn(DynamicObject) -> Option<Arc<dyn AnyView>>,
}

impl Ord for Decoder {
    fn cmp(&self, other: &Self) -> Ordering {
        self.view.cmp(other.view)
    }
}

impl PartialOrd for Decoder {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decoder {
    fn eq(&self, other: &Self) -> bool {
        self.view == other.view
    }
}

impl Eq for Decoder {}
