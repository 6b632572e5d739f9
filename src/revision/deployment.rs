//! A revision as a Deployment's pods run it: every file and variable comes from one immutable Secret.
//!
//! Revisions hold only volumes. So [`lower`] writes each environment entry that reads a ConfigMap or Secret as a
//! volume, named after the entry's place in the pod spec, and [`Content::render_replica`] turns it back.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::template::items;
use super::{Content, File, MAX_BYTES, Rendered, files_secret};
use crate::api::{ContentHash, labels};
use crate::manifest::container::items_mut as list;
use crate::manifest::{Facts, Invalid, Reference};

/// In a lowered template: by volume, the parts of projected volumes that the kubelet provides.
const PROJECTIONS: &str = "projections";
/// In a lowered environment entry: the volume that it reads.
const VOLUME: &str = "$volume";
const LISTS: [&str; 2] = ["initContainers", "containers"];

pub(super) fn stem(name: &str) -> String {
    format!("{name}.deployment")
}

pub(super) fn lower(mut template: Value) -> Value {
    let Some(spec) = template.get_mut("spec").filter(|spec| spec.is_object()) else { return template };
    let mut projections = BTreeMap::new();
    for volume in list(spec, "volumes") {
        let name = volume["name"].as_str().unwrap_or_default().to_owned();
        let mode = volume["projected"]["defaultMode"].clone();
        let Some(sources) = volume.pointer_mut("/projected/sources").and_then(Value::as_array_mut) else { continue };
        let is_native = |source: &mut Value| source["configMap"].is_null() && source["secret"].is_null();
        let native: Vec<Value> = sources.extract_if(.., is_native).collect();
        if !native.is_empty() {
            projections.insert(name, json!({"sources": native, "defaultMode": mode}));
        }
    }
    let mut added = Vec::new();
    for containers in LISTS {
        for (index, container) in list(spec, containers).enumerate() {
            lower_environment(&format!(".{containers}[{index}]"), container, &mut added);
        }
    }
    match &mut spec["volumes"] {
        Value::Array(volumes) => volumes.extend(added),
        volumes @ Value::Null => *volumes = json!(added),
        _ => {}
    }
    if !projections.is_empty() {
        template[PROJECTIONS] = json!(projections);
    }
    template
}

fn lower_environment(place: &str, container: &mut Value, volumes: &mut Vec<Value>) {
    for (index, entry) in list(container, "env").enumerate() {
        for (kind, key) in [("configMap", "configMapKeyRef"), ("secret", "secretKeyRef")] {
            let Some(mut source) = entry["valueFrom"][key].as_object().cloned() else { continue };
            let name = format!("{place}.env[{index}]");
            let item = json!({"key": source.remove("key"), "path": "value"});
            source.insert("items".into(), json!([item]));
            volumes.push(json!({"name": name, kind: source}));
            entry["valueFrom"] = json!({VOLUME: name});
        }
    }
    for (index, entry) in list(container, "envFrom").enumerate() {
        for (kind, key) in [("configMap", "configMapRef"), ("secret", "secretRef")] {
            let Some(source) = entry.as_object_mut().and_then(|entry| entry.remove(key)) else { continue };
            let name = format!("{place}.envFrom[{index}]");
            volumes.push(json!({"name": name, kind: source}));
            entry[VOLUME] = json!(name);
        }
    }
}

impl Content {
    /// The data of the Secret that pods read, for content that [`Content::render_replica`] has returned.
    pub fn replica_files(&self) -> BTreeMap<String, Vec<u8>> {
        let keys = self.replica_keys().into_iter();
        keys.filter_map(|(digest, key)| Some((key, self.blobs.get(digest)?.clone()))).collect()
    }

    /// The key for each digest. It is not the digest itself: keys show in the pod's spec, and a password can be
    /// looked up by its SHA-256.
    fn replica_keys(&self) -> BTreeMap<&String, String> {
        let mut keys = BTreeMap::new();
        for (index, file) in self.document.files.iter().enumerate() {
            keys.entry(&file.digest).or_insert_with(|| format!("file-{index}"));
        }
        keys
    }

    /// The pod of a Deployment. Its Secret, if it has any files, holds the result's [`Content::replica_files`].
    pub fn render_replica(&self) -> Result<Rendered, Invalid> {
        self.render_replica_keeping(|_| false)
    }

    /// As [`Content::render_replica`], but under the unsalted hash if that `is_in_use`.
    pub fn render_replica_keeping(&self, is_in_use: impl Fn(&ContentHash) -> bool) -> Result<Rendered, Invalid> {
        if self.document.references().iter().any(|found| !matches!(found, Reference::Var(_))) {
            let problem = "a Deployment's pods are all alike, so ${{ node.… }} has no value; use the downward API";
            return Err(Invalid::new("spec.template", problem));
        }
        let content = self.resolve(&Facts::default())?.keeping_hash(is_in_use);
        if content.size() > MAX_BYTES {
            let problem = format!("expanded, the files take {} bytes, and a Secret holds {MAX_BYTES}", content.size());
            return Err(Invalid::new("spec.expand", problem));
        }
        let (document, hash) = (&content.document, content.document.hash());
        let secret = files_secret(&document.name, &hash);
        let mut pod = document.bare_pod(&hash);
        pod["metadata"]["labels"][labels::DEPLOYMENT] = json!(document.name);

        let (keys, mut by_volume) = (content.replica_keys(), BTreeMap::<&str, Vec<_>>::new());
        content.files().for_each(|found| by_volume.entry(&found.0.volume).or_default().push(found));
        let files = |volume: &Value| volume.as_str().and_then(|name| by_volume.get(name)).cloned().unwrap_or_default();
        let spec = &mut pod["spec"];
        if let Some(volumes) = spec["volumes"].as_array_mut() {
            volumes.retain(|volume| !volume["name"].as_str().is_some_and(|name| name.starts_with('.')));
        }
        for volume in list(spec, "volumes") {
            let Some(name) = volume["name"].as_str().filter(|name| document.volumes.contains(*name)) else { continue };
            let item =
                |(file, _): (&File, _)| json!({"key": keys.get(&file.digest), "path": file.path, "mode": file.mode});
            let items: Vec<Value> = files(&volume["name"]).into_iter().map(item).collect();
            let mut projected = document.template[PROJECTIONS][name].clone();
            match projected.get_mut("sources").and_then(Value::as_array_mut) {
                // With no items, the kubelet would mount every key.
                None if items.is_empty() => volume["emptyDir"] = json!({}),
                None => volume["secret"] = json!({"secretName": secret, "items": items}),
                Some(sources) => {
                    sources.extend((!items.is_empty()).then(|| json!({"secret": {"name": secret, "items": items}})));
                    volume["projected"] = projected;
                }
            }
        }
        let read = |file: &File| json!({"secretKeyRef": {"name": secret, "key": keys.get(&file.digest)}});
        for containers in LISTS {
            for container in list(spec, containers) {
                raise_environment(container, &read, &files);
            }
        }
        Ok(Rendered { hash, pod, content })
    }
}

fn raise_environment<'a>(
    container: &mut Value,
    read: &impl Fn(&File) -> Value,
    files: &impl Fn(&Value) -> Vec<(&'a File, &'a [u8])>,
) {
    // As in the kubelet, a later source wins over an earlier one, and `env` over them all.
    let mut imported = BTreeMap::new();
    for (_, entry) in items(&container["envFrom"]) {
        let text = files(&entry[VOLUME]).into_iter().filter(|(_, bytes)| str::from_utf8(bytes).is_ok());
        let prefix = entry["prefix"].as_str().unwrap_or_default();
        imported.extend(text.map(|(file, _)| (format!("{prefix}{}", file.path), read(file))));
    }
    if let Some(entries) = container.get_mut("envFrom").and_then(Value::as_array_mut) {
        entries.retain(|entry| entry[VOLUME].is_null());
    }
    let mut named = Vec::new();
    for (_, entry) in items(&container["env"]) {
        let mut entry = entry.clone();
        if !entry["valueFrom"][VOLUME].is_null() {
            // An optional source that is absent sets nothing.
            let Some((file, _)) = files(&entry["valueFrom"][VOLUME]).pop() else { continue };
            entry["valueFrom"] = read(file);
        }
        imported.remove(entry["name"].as_str().unwrap_or_default());
        named.push(entry);
    }
    // Anything but a list is left for the API server to refuse.
    if container["env"].is_array() || (container["env"].is_null() && !imported.is_empty()) {
        let imported = imported.into_iter().map(|(name, source)| json!({"name": name, "valueFrom": source}));
        container["env"] = imported.chain(named).collect();
    }
}
