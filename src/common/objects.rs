//! Which subject an object belongs to: marking it so, and reading the marks.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Map, Value, json};

use crate::api::{ContentHash, Moment, Revision, Subject, SubjectKind, Uid, digest, labels};
use crate::engine::{Collection, View};

pub const CONFIG_MAPS: Collection<ObjectView> = Collection::namespaced("v1", "ConfigMap").metadata_only();
pub const SECRETS: Collection<ObjectView> = Collection::namespaced("v1", "Secret").metadata_only();

pub fn label<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn uid(meta: &ObjectMeta) -> Uid {
    meta.uid.as_deref().unwrap_or_default().into()
}

/// The subject that an object was made for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub kind: SubjectKind,
    /// Its name.
    pub set: String,
    /// Tells a subject from an earlier one of the same name. Mirror pods have none.
    pub uid: Option<Uid>,
}

impl Owner {
    pub(crate) fn of(meta: &ObjectMeta) -> Option<Self> {
        SubjectKind::ALL.iter().find_map(|&kind| {
            let is_ours =
                |owner: &&OwnerReference| owner.kind == kind.as_str() && owner.api_version.starts_with(labels::PREFIX);
            let reference = meta.owner_references.iter().flatten().find(is_ours);
            // Either mark will do, so that an edit which drops one does not turn our object into someone else's.
            let set = label(meta, kind.label()).or(reference.map(|owner| owner.name.as_str()))?;
            Some(Self { kind, set: set.into(), uid: reference.map(|owner| owner.uid.as_str().into()) })
        })
    }

    /// Whether this is `subject`, or an earlier one of its kind and name.
    pub fn is(&self, subject: &dyn Subject) -> bool {
        self.kind == subject.subject_kind() && self.set == subject.name()
    }
}

/// An object, without its content.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectView {
    pub uid: Uid,
    pub resource_version: String,
    pub revision: Option<Box<RevisionMark>>,
    /// For any object that a set has made.
    pub owner: Option<Box<Owner>>,
}

/// What the metadata of a revision's Secret says.
#[derive(Clone, Debug, PartialEq)]
pub struct RevisionMark {
    pub owner: Owner,
    pub number: Revision,
    pub hash: ContentHash,
    pub one_way: bool,
    /// By the API server's clock.
    pub made: Moment,
}

impl From<&ObjectMeta> for ObjectView {
    fn from(meta: &ObjectMeta) -> Self {
        let mark = || {
            Some(Box::new(RevisionMark {
                owner: Owner::of(meta)?,
                number: Revision(label(meta, labels::REVISION)?.parse().ok()?),
                hash: annotation(meta, labels::HASH)?.into(),
                one_way: annotation(meta, labels::ONE_WAY).is_some(),
                made: meta.creation_timestamp.as_ref().map(|time| time.0.into()).unwrap_or_default(),
            }))
        };
        Self {
            uid: uid(meta),
            resource_version: meta.resource_version.clone().unwrap_or_default(),
            revision: mark(),
            owner: Owner::of(meta).map(Box::new),
        }
    }
}

impl View for ObjectView {
    fn from_object(object: DynamicObject) -> Option<Self> {
        Some(Self::from(&object.metadata))
    }

    fn standing_uid(&self) -> Option<&str> {
        Some(self.uid.as_str())
    }
}

/// An id that depends on nothing but `parts`.
pub fn id(parts: &[&str]) -> String {
    digest(parts.join("/").as_bytes())[..10].into()
}

/// Makes `object` the subject's, so that it is collected with it.
pub fn owned_by(subject: &dyn Subject, mut object: Value) -> Value {
    object["metadata"]["labels"][subject.subject_kind().label()] = json!(subject.name());
    object["metadata"]["ownerReferences"] = json!(subject.as_owner().as_slice());
    object
}

/// An immutable Secret of the subject's. `kind` is its `type`, and `hash` that of its content.
pub fn immutable_secret(
    subject: &dyn Subject,
    name: &str,
    kind: &str,
    hash: &ContentHash,
    data: BTreeMap<String, Vec<u8>>,
) -> Value {
    let data: Map<String, Value> = data.into_iter().map(|(key, bytes)| (key, json!(ByteString(bytes)))).collect();
    let metadata = json!({"name": name, "namespace": subject.operand_namespace(), "annotations": {labels::HASH: hash}});
    owned_by(
        subject,
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "immutable": true, "data": data}),
    )
}
