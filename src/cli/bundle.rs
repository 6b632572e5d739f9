//! The objects in the files that a person is about to apply.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{ObjectRef, RevisionedDeployment, StaticPodSet};
use crate::manifest::yaml::{Unreadable, YamlDocument};
use crate::revision::{Input, InputKind, InputRef, Recipe, inputs_of};

pub struct Bundle {
    /// The files, for messages.
    pub name: String,
    pub documents: Vec<YamlDocument>,
    /// The places in `documents` of each kind and name.
    places: BTreeMap<[String; 2], Vec<usize>>,
}

pub fn parse<T: DeserializeOwned>(document: &YamlDocument) -> Result<T, Unreadable> {
    serde_path_to_error::deserialize(&document.value).map_err(|error| document.misread(&error))
}

/// As the API server would store it: a null is no value, except in a template, patch or default, which are kept as written.
pub fn parse_subject<T: DeserializeOwned>(document: &YamlDocument) -> Result<T, Unreadable> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                let inner =
                    fields.iter_mut().filter(|(key, _)| !["template", "patch", "default"].contains(&key.as_str()));
                inner.for_each(|(_, field)| drop_nulls(field));
            }
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    let mut object = document.value.clone();
    drop_nulls(&mut object);
    serde_path_to_error::deserialize(object).map_err(|error| document.misread(&error))
}

impl Bundle {
    /// A `List`, as `kubectl get` prints, stands for its items.
    pub fn new(name: String, documents: impl IntoIterator<Item = YamlDocument>) -> Self {
        let documents: Vec<YamlDocument> = documents.into_iter().flat_map(YamlDocument::into_items).collect();
        let mut places: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (place, YamlDocument { value, .. }) in documents.iter().enumerate() {
            let key = [&value["kind"], &value["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default().to_owned());
            places.entry(key).or_default().push(place);
        }
        Self { name, documents, places }
    }

    fn named(&self, kind: &str, name: &str) -> impl DoubleEndedIterator<Item = &YamlDocument> + use<'_> {
        self.places.get(&[kind, name].map(String::from)).into_iter().flatten().map(|place| &self.documents[*place])
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl DoubleEndedIterator<Item = &'a YamlDocument> {
        self.documents.iter().filter(move |document| document.value["kind"] == kind)
    }

    pub fn sets(&self) -> Result<Vec<StaticPodSet>, Unreadable> {
        self.of_kind("StaticPodSet").map(parse_subject).collect()
    }

    pub fn deployments(&self) -> Result<Vec<RevisionedDeployment>, Unreadable> {
        self.of_kind("RevisionedDeployment").map(parse_subject).collect()
    }

    /// An observed object, as the API server would give it back. One without a namespace may be applied to any.
    pub fn object(&self, wanted: &ObjectRef) -> Option<Value> {
        let is_it = |document: &&YamlDocument| {
            let metadata = &document.value["metadata"];
            document.value["apiVersion"] == *wanted.api_version
                && metadata["namespace"].as_str().is_none_or(|given| Some(given) == wanted.namespace.as_deref())
        };
        let mut object = self.named(&wanted.kind, &wanted.name).rfind(is_it)?.value.clone();
        if wanted.kind == "Secret"
            && let Some(Value::Object(texts)) = object.as_object_mut()?.remove("stringData")
        {
            let mut data = object["data"].as_object().cloned().unwrap_or_default();
            let encode = |text: Value| text.as_str().map_or(text.clone(), |text| json!(ByteString(text.into())));
            data.extend(texts.into_iter().map(|(key, text)| (key, encode(text))));
            object["data"] = Value::Object(data);
        }
        Some(object)
    }

    /// Whether anything that a recipe reads is here.
    pub fn feeds(&self, recipe: Recipe) -> Result<bool, Unreadable> {
        Ok(!self.inputs_of(recipe)?.is_empty() || recipe.sources().any(|source| self.object(&source).is_some()))
    }

    /// Those of a recipe's ConfigMaps and Secrets that are here. Of two with one name the last counts, as when they are applied.
    pub fn inputs_of(&self, recipe: Recipe) -> Result<BTreeMap<InputRef, Input>, Unreadable> {
        let mut found = BTreeMap::new();
        for object in inputs_of(recipe) {
            let kind = format!("{:?}", object.kind);
            let given = self.named(&kind, &object.name).rfind(|document| {
                document.value["metadata"]["namespace"].as_str().is_none_or(|given| given == recipe.namespace())
            });
            let input = match (given, object.kind) {
                (None, _) => continue,
                (Some(document), InputKind::ConfigMap) => parse::<ConfigMap>(document)?.into(),
                // The reader's own message would quote the value.
                (Some(document), InputKind::Secret) => parse::<Secret>(document)
                    .map_err(|_| {
                        document.fault("data", &format!("{object}: data must be base64, and stringData text"))
                    })?
                    .into(),
            };
            found.insert(object, input);
        }
        Ok(found)
    }
}
