//! Configuration that is observed in other objects of the cluster.

use std::fmt::{self, Display, Formatter};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A value, or a copy of a ConfigMap or Secret, that follows another object of the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.object) != has(self.copy)", "message": "give either object or copy"},
    {"rule": "has(self.object) == has(self.field)", "message": "object needs field, and copy takes none"},
]))]
pub struct InputSpec {
    /// With `object`, the NAME of `${{ vars.NAME }}`. With `copy`, the name by which volumes refer to the copy; it
    /// hides any ConfigMap or Secret of that name in the template's namespace.
    #[schemars(length(min = 1, max = 63), pattern(r"^[A-Za-z0-9_][-A-Za-z0-9_.]*$"))]
    pub name: String,
    /// The object to take a value from. It may be of any kind, also one that the cluster does not serve yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectRef>,
    /// A JSON pointer into the object, such as `/spec/logLevel`; write `~1` for a `/` in a key. A string is inserted
    /// as it is, anything else as JSON. A Secret's data is decoded, and can go only into a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(r"^(/([^~]|~[01])*)$"))]
    pub field: Option<String>,
    /// The value while the object lacks the field, or has yet to be created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub default: Option<Value>,
    /// A ConfigMap or Secret of any namespace, to be used in volumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<CopySource>,
}

fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

// The patterns keep each part safe in a URL, a field selector and the shell command that grants access.
const NAMESPACE: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const NAME: &str = "^[A-Za-z0-9][-A-Za-z0-9_.:@]*$";

/// Names an object of any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    /// Such as `v1` or `config.openshift.io/v1`.
    #[schemars(length(max = 317), pattern(r"^([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*$"))]
    pub api_version: String,
    /// Such as `ConfigMap`.
    #[schemars(length(max = 63), pattern(r"^[A-Za-z][-A-Za-z0-9]*$"))]
    pub kind: String,
    /// Left out for a cluster-scoped kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(NAMESPACE))]
    pub namespace: Option<String>,
    /// The object's name.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
}

/// A ConfigMap or Secret to copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CopySource {
    /// ConfigMap or Secret.
    pub kind: InputKind,
    /// The namespace that holds it.
    #[schemars(length(max = 63), pattern(NAMESPACE))]
    pub namespace: String,
    /// Its name there.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// The keys to copy, each of which must exist. When unset, all are copied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
}

/// The kinds that can be copied and mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum InputKind {
    /// Its data may be shown.
    ConfigMap,
    /// Its data is never shown.
    Secret,
}

impl InputSpec {
    /// The object that it watches.
    ///
    /// ```
    /// use serde_json::json;
    /// use static_pod_operator::api::InputSpec;
    ///
    /// let copy = json!({"kind": "Secret", "namespace": "certs", "name": "serving"});
    /// let input: InputSpec = serde_json::from_value(json!({"name": "tls", "copy": copy}))?;
    /// assert_eq!(input.source().unwrap().to_string(), "Secret certs/serving");
    /// assert!(input.is_secret());
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn source(&self) -> Option<ObjectRef> {
        let copied = self.copy.as_ref().map(|copy| ObjectRef {
            api_version: "v1".into(),
            kind: format!("{:?}", copy.kind),
            namespace: Some(copy.namespace.clone()),
            name: copy.name.clone(),
        });
        copied.or_else(|| self.object.clone())
    }

    /// What the CRD would refuse, for a file that no API server has seen: the field below the input, and the problem.
    pub(crate) fn fault(&self) -> Option<(&'static str, &'static str)> {
        let is_made_of = |text: &str, first: &str, rest: &str| {
            let is_in = |c: char, others: &str| c.is_ascii_alphanumeric() || others.contains(c);
            text.starts_with(|c| is_in(c, first)) && text.chars().all(|c| is_in(c, rest))
        };
        let is_pointer =
            |field: &str| field.starts_with('/') && field.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
        let is_sound = |source: &ObjectRef| {
            source.api_version.splitn(2, '/').all(|part| is_made_of(part, "", "-."))
                && is_made_of(&source.kind, "", "-")
                && source.namespace.as_ref().is_none_or(|namespace| is_made_of(namespace, "", "-"))
                && is_made_of(&source.name, "", "-_.:@")
        };
        let rules = [
            (is_made_of(&self.name, "_", "-_."), ".name", "must be letters, digits, '-', '_' and '.'"),
            (self.object.is_some() != self.copy.is_some(), "", "give either object or copy"),
            (self.object.is_some() == self.field.is_some(), "", "object needs field, and copy takes none"),
            (self.field.as_deref().is_none_or(is_pointer), ".field", "must be a JSON pointer, such as /spec/logLevel"),
            (
                self.source().as_ref().is_none_or(is_sound),
                "",
                "no object can have that apiVersion, kind, namespace and name",
            ),
        ];
        rules.into_iter().find(|(holds, ..)| !holds).map(|(_, field, problem)| (field, problem))
    }

    /// Whether the object that it watches is a Secret.
    pub fn is_secret(&self) -> bool {
        self.source().is_some_and(|source| source.api_version == "v1" && source.kind == "Secret")
    }
}

impl Display for ObjectRef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// What the operator has found for one input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InputStatus {
    /// The input's name.
    pub name: String,
    /// `Observed`: the value is the object's. `Default`: it is the input's default. `LastGood`: the object cannot be
    /// used now, and the value is the last that it had. `Missing`: there has never been a value.
    pub state: InputState,
    /// The value, or for a copy its keys; cut at 4,096 bytes. Never set for a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

/// Where an input's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InputState {
    /// The object as it is now.
    Observed,
    /// The input's default.
    Default,
    /// The object as it was when it could last be used.
    LastGood,
    /// There has never been a value.
    Missing,
}
