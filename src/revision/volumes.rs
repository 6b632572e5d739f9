//! Turning ConfigMap, Secret and projected volumes into files, as the kubelet would for an ordinary pod.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::content::is_inside;
use super::template::{containers, items};
use super::{Content, Document, File, Find, InputKind, Recipe};
use crate::api::digest;
use crate::manifest::{Invalid, expand};

const DEFAULT_MODE: u32 = 0o644;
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
    items: Option<Vec<Item>>,
    default_mode: Option<u32>,
    pub optional: Option<bool>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Item {
    key: String,
    path: String,
    mode: Option<u32>,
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

/// The files of a revision, as they are gathered.
pub(super) struct Gatherer<'a, 'b> {
    recipe: Recipe<'a>,
    find: &'a Find<'b>,
    entries: BTreeMap<(Option<usize>, String, String), File>,
    blobs: BTreeMap<String, Vec<u8>>,
}

/// Where a volume's files go, and whether they are expanded.
#[derive(Clone, Copy)]
struct Destination<'a> {
    volume: &'a Volume,
    variant: Option<usize>,
    expand: bool,
}

impl<'a, 'b> Gatherer<'a, 'b> {
    pub fn new(recipe: Recipe<'a>, find: &'a Find<'b>) -> Self {
        Self { recipe, find, entries: BTreeMap::new(), blobs: BTreeMap::new() }
    }

    pub fn into_content(self, document: Document) -> Content {
        Content { document: Document { files: self.entries.into_values().collect(), ..document }, blobs: self.blobs }
    }

    /// `variant` is the index of the override that defines the volume, if the template does not.
    pub fn add(&mut self, volume: &Volume, variant: Option<usize>, expand: bool) -> Result<(), String> {
        volume
            .sources()
            .try_for_each(|(input, source)| self.add_source(Destination { volume, variant, expand }, &input, source))
    }

    fn add_source(&mut self, to: Destination, input: &InputRef, source: &ObjectSource) -> Result<(), String> {
        let (volume, variant, found) = (
            to.volume,
            to.variant,
            if self.recipe.copies(input) { self.recipe.copy(input) } else { (self.find)(input) },
        );
        let optional = source.optional == Some(true);
        let object = if self.recipe.copies(input) {
            format!("the {:?} of input {}", input.kind, input.name)
        } else {
            format!("{:?} {}/{}", input.kind, self.recipe.namespace(), input.name)
        };
        let Some(found) = found else {
            return if optional {
                Ok(())
            } else {
                Err(format!("{object} does not exist; create it, or mark it optional"))
            };
        };
        let every_key =
            || found.data.keys().map(|key| Item { key: key.clone(), path: key.clone(), mode: None }).collect();
        let volume_mode = volume.projected.as_ref().and_then(|projected| projected.default_mode);
        for item in source.items.clone().filter(|items| !items.is_empty()).unwrap_or_else(every_key) {
            let path = tidy(&item.path);
            if item.path.starts_with('/') || path.starts_with("..") || !is_inside(&path) {
                return Err(format!(
                    "path {:?} would leave its directory; use a relative path without '..'",
                    item.path
                ));
            }
            let mode = item.mode.or(source.default_mode).or(volume_mode).unwrap_or(DEFAULT_MODE);
            if mode > 0o777 {
                return Err(format!("mode {mode} is above 0777; in YAML write octal with a leading 0, as in 0644"));
            }
            let Some(bytes) = found.data.get(&item.key) else {
                if optional {
                    continue;
                }
                return Err(format!("{object} has no key {:?}; add it, or take it out of items", item.key));
            };
            let nested = |other: &&str| Path::new(other).starts_with(&path) || Path::new(&path).starts_with(other);
            if let Some(other) = self.paths(&volume.name, variant).find(nested) {
                return Err(format!("paths {path:?} and {other:?} collide; give one another path with items"));
            }
            let digest = digest(bytes);
            self.blobs.insert(digest.clone(), bytes.clone());
            let secret = input.kind == InputKind::Secret;
            let text = str::from_utf8(bytes).ok().filter(|text| to.expand && expand::is_templated(text));
            let references =
                text.map_or(Ok(BTreeSet::new()), |text| expand::references(&json!(text))).map_err(|invalid| {
                    // What looks like a reference in a Secret may be part of the secret.
                    let problem = if secret { "it has a ${{ that is not a known reference" } else { &invalid.problem };
                    format!("key {:?} of {object} cannot be expanded: {problem}", item.key)
                })?;
            let (name, references) = (volume.name.clone(), references.iter().map(ToString::to_string).collect());
            let file = File {
                volume: name.clone(),
                path: path.clone(),
                mode,
                secret,
                digest,
                variant,
                expand: text.is_some(),
                references,
            };
            self.entries.insert((variant, name, path), file);
        }
        Ok(())
    }

    pub fn add_secret_var(&mut self, name: &str, value: String) {
        let file = File {
            volume: SECRET_VARS.into(),
            path: name.into(),
            mode: 0o600,
            secret: true,
            digest: digest(value.as_bytes()),
            variant: None,
            expand: false,
            references: BTreeSet::new(),
        };
        self.blobs.insert(file.digest.clone(), value.into_bytes());
        self.entries.insert((None, SECRET_VARS.into(), name.into()), file);
    }

    fn paths(&self, volume: &str, variant: Option<usize>) -> impl Iterator<Item = &str> {
        self.entries
            .values()
            .filter(move |file| file.volume == volume && file.variant == variant)
            .map(|file| file.path.as_str())
    }

    /// For a `subPath` that does not exist, the kubelet mounts an empty directory in place of the file.
    pub fn check_mounts(&self, volume: &Volume, variant: Option<usize>, spec: &Value) -> Result<(), Invalid> {
        if volume.sources().any(|(_, source)| source.optional == Some(true)) {
            return Ok(());
        }
        for (field, container) in containers(spec) {
            for (index, mount) in items(&container["volumeMounts"]).filter(|(_, mount)| mount["name"] == *volume.name) {
                let Some(wanted) = mount["subPath"].as_str().filter(|path| !expand::is_templated(path)) else {
                    continue;
                };
                if !tidy(wanted).is_empty()
                    && !self.paths(&volume.name, variant).any(|path| Path::new(path).starts_with(tidy(wanted)))
                {
                    return Err(Invalid::new(
                        format!(".spec{field}.volumeMounts[{index}].subPath"),
                        format!("volume {} has no file {wanted:?}; name one of its keys or paths", volume.name),
                    ));
                }
            }
        }
        Ok(())
    }
}

/// `./a//b` is `a/b`.
fn tidy(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}
