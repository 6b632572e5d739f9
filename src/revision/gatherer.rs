//! Turning volumes into files, as the kubelet would for an ordinary pod.
//!
//! A short spec can name one large key, or one large ConfigMap, thousands of times. So each key is read once, and the
//! limits are checked file by file.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::content::{count_written, is_inside};
use super::template::{containers, items};
use super::volumes::{Item, ObjectSource, SECRET_VARS, Volume};
use super::{Content, Document, File, Find, InputKind, InputRef, MAX_BYTES, Recipe};
use crate::api::digest;
use crate::manifest::{Invalid, expand};

const DEFAULT_MODE: u32 = 0o644;
/// The least that a file takes in a stored document, beside its names.
const ENTRY_BYTES: usize = 120;

/// The files of a revision, as they are gathered.
pub(super) struct Gatherer<'a, 'b> {
    recipe: Recipe<'a>,
    find: &'a Find<'b>,
    /// By override and volume, and then by path.
    volumes: BTreeMap<(Option<usize>, String), BTreeMap<String, File>>,
    blobs: BTreeMap<String, Vec<u8>>,
    /// By object and key.
    digests: BTreeMap<(InputRef, String), String>,
    /// By digest. `None` for bytes that have nothing to expand.
    references: BTreeMap<String, Option<BTreeSet<String>>>,
    /// At least what the list of files takes in the revision.
    listed: usize,
    /// What a node writes for the template's volumes, and for each override's.
    written: BTreeMap<Option<usize>, usize>,
}

/// Where a volume's files go, and whether they are expanded.
#[derive(Clone, Copy)]
struct Destination<'a> {
    volume: &'a Volume,
    variant: Option<usize>,
    expand: bool,
}

/// By volume: the field of each mount that has a fixed `subPath`, and that path.
pub(super) struct SubPaths<'a>(BTreeMap<&'a str, Vec<(String, &'a str)>>);

impl<'a> SubPaths<'a> {
    pub fn of(spec: &'a Value) -> Self {
        let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (field, container) in containers(spec) {
            for (index, mount) in items(&container["volumeMounts"]) {
                let path = mount["subPath"].as_str().filter(|path| !expand::is_templated(path));
                if let Some((name, path)) = mount["name"].as_str().zip(path) {
                    found.entry(name).or_default().push((format!(".spec{field}.volumeMounts[{index}].subPath"), path));
                }
            }
        }
        Self(found)
    }
}

impl<'a, 'b> Gatherer<'a, 'b> {
    pub fn new(recipe: Recipe<'a>, find: &'a Find<'b>) -> Self {
        Self {
            recipe,
            find,
            volumes: BTreeMap::new(),
            blobs: BTreeMap::new(),
            digests: BTreeMap::new(),
            references: BTreeMap::new(),
            listed: 0,
            written: BTreeMap::new(),
        }
    }

    pub fn into_content(mut self, document: Document) -> Content {
        let files: Vec<File> = self.volumes.into_values().flat_map(BTreeMap::into_values).collect();
        let blobs = files.iter().filter_map(|file| self.blobs.remove_entry(&file.digest)).collect();
        Content { document: Document { files, ..document }, blobs }
    }

    /// `variant` is the index of the override that defines the volume, if the template does not. After an error, the
    /// volume has no files.
    pub fn add(&mut self, volume: &Volume, variant: Option<usize>, expand: bool) -> Result<(), String> {
        let (to, place) = (Destination { volume, variant, expand }, (variant, volume.name.clone()));
        let mut files = self.volumes.remove(&place).unwrap_or_default();
        let mut written = self.written.get(&variant).copied().unwrap_or_default();
        for (input, source) in volume.sources() {
            self.add_source(to, &input, source, &mut files, &mut written)?;
        }
        self.volumes.insert(place, files);
        self.written.insert(variant, written);
        Ok(())
    }

    fn add_source(
        &mut self,
        to: Destination,
        input: &InputRef,
        source: &ObjectSource,
        files: &mut BTreeMap<String, File>,
        written: &mut usize,
    ) -> Result<(), String> {
        let (found, object) = if self.recipe.copies(input) {
            (self.recipe.copy(input), format!("the {:?} of input {}", input.kind, input.name))
        } else {
            ((self.find)(input), format!("{:?} {}/{}", input.kind, self.recipe.namespace(), input.name))
        };
        let (optional, secret) = (source.optional == Some(true), input.kind == InputKind::Secret);
        let Some(found) = found else {
            return if optional {
                Ok(())
            } else {
                Err(format!("{object} does not exist; create it, or mark it optional"))
            };
        };
        let chosen = source.items.as_deref().unwrap_or_default();
        let every_key = chosen.is_empty().then(|| found.data.keys()).into_iter().flatten();
        let every_key = every_key.map(|key| Item { key: key.clone(), path: key.clone(), mode: None });
        for item in chosen.iter().cloned().chain(every_key) {
            let path = tidy(&item.path);
            if item.path.starts_with('/') || path.starts_with("..") || !is_inside(&path) {
                return Err(format!(
                    "path {:?} would leave its directory; use a relative path without '..'",
                    item.path
                ));
            }
            let mode = item.mode.or(source.default_mode).or(to.volume.default_mode()).unwrap_or(DEFAULT_MODE);
            if mode > 0o777 {
                return Err(format!("mode {mode} is above 0777; in YAML write octal with a leading 0, as in 0644"));
            }
            let Some(bytes) = found.data.get(&item.key) else {
                if optional {
                    continue;
                }
                return Err(format!("{object} has no key {:?}; add it, or take it out of items", item.key));
            };
            let mut above = path.match_indices('/').filter_map(|(end, _)| files.get_key_value(&path[..end]));
            if let Some(other) = above.next().map(|(other, _)| other).or(at_or_below(files, &path)) {
                return Err(format!("paths {path:?} and {other:?} collide; give one another path with items"));
            }
            count_written(written, bytes.len())?;
            let digest = self.store(input, &item.key, bytes);
            let references = if to.expand { self.references_in(&digest, bytes) } else { Ok(None) };
            let references = references.map_err(|invalid| {
                // What looks like a reference in a Secret may be part of the secret.
                let problem = if secret { "it has a ${{ that is not a known reference" } else { &invalid.problem };
                format!("key {:?} of {object} cannot be expanded: {problem}", item.key)
            })?;
            let (expand, references) = (references.is_some(), references.unwrap_or_default());
            let (volume, variant) = (to.volume.name.clone(), to.variant);
            let file = File { volume, path: path.clone(), mode, secret, digest, variant, expand, references };
            self.count_listed(&file)?;
            files.insert(path, file);
        }
        Ok(())
    }

    /// Returns the digest.
    fn store(&mut self, input: &InputRef, key: &str, bytes: &[u8]) -> String {
        let sum = self.digests.entry((input.clone(), key.into())).or_insert_with(|| digest(bytes));
        self.blobs.entry(sum.clone()).or_insert_with(|| bytes.to_vec());
        sum.clone()
    }

    fn references_in(&mut self, digest: &str, bytes: &[u8]) -> Result<Option<BTreeSet<String>>, Invalid> {
        Ok(match self.references.entry(digest.into()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => {
                let text = str::from_utf8(bytes).ok().filter(|text| expand::is_templated(text));
                let found = text.map(|text| expand::references(&json!(text))).transpose()?;
                slot.insert(found.map(|found| found.iter().map(ToString::to_string).collect())).clone()
            }
        })
    }

    fn count_listed(&mut self, file: &File) -> Result<(), String> {
        let names = [&file.volume, &file.path].into_iter().chain(&file.references);
        self.listed += ENTRY_BYTES + names.map(String::len).sum::<usize>();
        if self.listed > MAX_BYTES {
            return Err(format!(
                "with this, the list of files alone is too long for a revision, which, being one Secret, holds \
                 {MAX_BYTES} bytes; select fewer keys with items"
            ));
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
        self.volumes.entry((None, SECRET_VARS.into())).or_default().insert(name.into(), file);
    }

    /// For a `subPath` that does not exist, the kubelet mounts an empty directory in place of the file.
    pub fn check_mounts(&self, volume: &Volume, variant: Option<usize>, mounts: &mut SubPaths) -> Result<(), Invalid> {
        if volume.sources().any(|(_, source)| source.optional == Some(true)) {
            return Ok(());
        }
        let files = self.volumes.get(&(variant, volume.name.clone()));
        for (field, wanted) in mounts.0.remove(volume.name.as_str()).unwrap_or_default() {
            let path = tidy(wanted);
            if !path.is_empty() && files.and_then(|files| at_or_below(files, &path)).is_none() {
                let problem = format!("volume {} has no file {wanted:?}; name one of its keys or paths", volume.name);
                return Err(Invalid::new(field, problem));
            }
        }
        Ok(())
    }
}

/// The path of the file at `path`, or of the first in the directory of that name.
fn at_or_below<'a>(files: &'a BTreeMap<String, File>, path: &str) -> Option<&'a String> {
    let directory = format!("{path}/");
    let below = files.range(directory.clone()..).next().filter(|(first, _)| first.starts_with(&directory));
    files.get_key_value(path).or(below).map(|(found, _)| found)
}

/// `./a//b` is `a/b`.
fn tidy(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}
