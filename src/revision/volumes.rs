//! ConfigMap, Secret and projected volumes, as a pod writes them.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::Deserialize;
use serde_json::Value;

use super::InputKind;
use super::content::is_inside;
use super::template::items;
use crate::manifest::expand;

/// Holds each variable whose value is a Secret's, as a file that no pod mounts. So the value is hidden wherever
/// Secrets' files are. No real volume can have this name.
pub(super) const SECRET_VARS: &str = ".inputs";

/// A ConfigMap or Secret in the set's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputRef {
    pub kind: InputKind,
    pub name: String,
}

impl Display for InputRef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

/// The content of a ConfigMap (`data` and `binaryData`) or of a Secret.
#[derive(Clone, Default, PartialEq)]
pub struct Input {
    pub resource_version: String,
    pub data: BTreeMap<String, Vec<u8>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Volume {
    pub name: String,
    config_map: Option<ObjectSource>,
    secret: Option<ObjectSource>,
    projected: Option<Projected>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Projected {
    sources: Vec<Projection>,
    default_mode: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Projection {
    config_map: Option<ObjectSource>,
    secret: Option<ObjectSource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ObjectSource {
    #[serde(alias = "secretName")]
    name: String,
    pub items: Option<Vec<Item>>,
    pub default_mode: Option<u32>,
    pub optional: Option<bool>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Item {
    pub key: String,
    pub path: String,
    pub mode: Option<u32>,
}

impl Volume {
    /// `None` for the kinds that the kubelet provides by itself.
    pub fn parse(volume: &Value) -> Result<Option<Self>, String> {
        match ["configMap", "secret", "projected"].iter().filter(|kind| !volume[kind].is_null()).count() {
            0 => return Ok(None),
            1 => {}
            _ => return Err("has more than one source; use a projected volume to combine them".into()),
        }
        for (_, source) in items(&volume["projected"]["sources"]) {
            if source.get("serviceAccountToken").is_some() {
                return Err("a static pod cannot use a serviceAccountToken; mount a kubeconfig from a Secret".into());
            }
            if source.get("downwardAPI").is_some() {
                return Err("downwardAPI cannot be part of a revision; give it a volume of its own".into());
            }
        }
        if expand::is_templated(&volume.to_string()) {
            return Err("${{ … }} cannot choose inputs; mount them all, and choose a file with it instead".into());
        }
        let parsed = Self::deserialize(volume).map_err(|error| error.to_string())?;
        if !is_inside(&parsed.name) || parsed.name.contains('/') {
            return Err(format!("{:?} is not a valid volume name", parsed.name));
        }
        // The name goes into a URL.
        let is_name = |name: &str| {
            is_inside(name) && name.len() <= 253 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        if let Some((input, _)) = parsed.sources().find(|(input, _)| !is_name(&input.name)) {
            return Err(format!("{:?} is not a valid name for a {:?}", input.name, input.kind));
        }
        Ok(Some(parsed))
    }

    pub fn default_mode(&self) -> Option<u32> {
        self.projected.as_ref().and_then(|projected| projected.default_mode)
    }

    pub fn sources(&self) -> impl Iterator<Item = (InputRef, &ObjectSource)> {
        let projected = self.projected.iter().flat_map(|projected| &projected.sources);
        projected
            .map(|projection| (&projection.config_map, &projection.secret))
            .chain([(&self.config_map, &self.secret)])
            .flat_map(|(config_map, secret)| [(InputKind::ConfigMap, config_map), (InputKind::Secret, secret)])
            .filter_map(|(kind, source)| {
                source.as_ref().map(|found| (InputRef { kind, name: found.name.clone() }, found))
            })
    }
}
