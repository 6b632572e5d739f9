//! `spec.inputs`, and what stands in for the objects that only a cluster has.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Level, Review, STAND_IN};
use crate::api::Overlay;
use crate::cli::bundle::Bundle;
use crate::manifest::container;
use crate::manifest::yaml::{Unreadable, YamlDocument};
use crate::revision::{Gap, Held, InputKind, InputRef, Observed, Recipe, inputs_of, volume_name};

/// Values for the inputs, and the ConfigMaps, Secrets and copies that are not in the files.
pub(super) fn stand_in(
    bundle: &Bundle,
    document: &YamlDocument,
    recipe: Recipe,
    review: &mut Review,
) -> Result<(Observed, BTreeSet<InputRef>), Unreadable> {
    let given = bundle.inputs_of(recipe)?;
    let mut elsewhere: BTreeSet<InputRef> =
        inputs_of(recipe).into_iter().filter(|input| !given.contains_key(input)).collect();
    for input in &elsewhere {
        let problem = format!("{input} is not in these files, so its keys are not checked");
        review.add(
            Level::Note,
            document.fault(
                if recipe.overlay.is_some() { "spec.overlay.mounts" } else { "spec.template.spec.volumes" },
                &problem,
            ),
        );
    }
    let (mut values, mut names) = (Vec::new(), BTreeSet::new());
    for (index, input) in recipe.inputs.iter().enumerate() {
        let place = format!("spec.inputs[{index}]");
        if let Some((field, problem)) = input.fault() {
            return Err(document.fault(&(place + field), problem));
        }
        if !names.insert(&input.name) {
            return Err(document.fault(&(place + ".name"), &format!("{} is used twice", input.name)));
        }
        let Some(watched) = input.source() else { continue };
        let object = bundle.object(&watched);
        let held = match (Held::read(input, object.as_ref()), &input.copy) {
            (Ok(held), _) => held,
            (Err(Gap::Missing(problem) | Gap::Unusable(problem)), _) if object.is_some() => {
                return Err(document.fault(&place, &problem));
            }
            (Err(_), copy) => {
                let problem = format!("{watched} is not in these files, so its content is not checked");
                review.add(Level::Note, document.fault(&place, &problem));
                let Some(copy) = copy else {
                    values.push((input.name.clone(), Held::variable(input, &json!(STAND_IN), false)));
                    continue;
                };
                elsewhere.insert(InputRef { kind: copy.kind, name: input.name.clone() });
                continue;
            }
        };
        values.push((input.name.clone(), held));
    }
    Ok((values.into_iter().collect(), elsewhere))
}

/// Lets a template be assembled without the inputs that only the cluster has.
pub(super) fn make_optional(template: &mut Value, elsewhere: &BTreeSet<InputRef>) {
    match template {
        Value::Array(items) => items.iter_mut().for_each(|item| make_optional(item, elsewhere)),
        Value::Object(fields) => {
            for (key, source) in fields {
                let kind = match key.as_str() {
                    "configMap" | "configMapRef" | "configMapKeyRef" => InputKind::ConfigMap,
                    "secret" | "secretKeyRef" => InputKind::Secret,
                    // Volumes of other kinds have a `secretRef` too, which cannot be optional.
                    "envFrom" => {
                        for entry in source.as_array_mut().into_iter().flatten() {
                            make_optional(entry, elsewhere);
                            entry
                                .get_mut("secretRef")
                                .into_iter()
                                .for_each(|source| mark(InputKind::Secret, source, elsewhere));
                        }
                        continue;
                    }
                    _ => {
                        make_optional(source, elsewhere);
                        continue;
                    }
                };
                mark(kind, source, elsewhere);
            }
        }
        _ => {}
    }
}

/// The same for an overlay. A mount cannot be optional, so its volume moves into the patch.
pub(super) fn make_mounts_optional(overlay: &mut Overlay, elsewhere: &BTreeSet<InputRef>) {
    make_optional(&mut overlay.patch, elsewhere);
    let is_pod = overlay.patch.is_null() || overlay.patch.get("spec").is_none_or(Value::is_object);
    let mut moved = Vec::new();
    overlay.mounts.retain(|path, mount| {
        let mut volume = match (&mount.config_map, &mount.secret, &mount.host_path) {
            (Some(map), None, None) => json!({"name": volume_name(path), "configMap": {"name": map}}),
            (None, Some(secret), None) => json!({"name": volume_name(path), "secret": {"secretName": secret}}),
            _ => return true,
        };
        let given = volume.clone();
        make_optional(&mut volume, elsewhere);
        // One that is wrong in another way stays, to be refused.
        let is_moved = volume != given && is_pod && path.starts_with('/');
        if is_moved {
            moved.push(volume);
        }
        !is_moved
    });
    if !moved.is_empty() {
        let volumes = &mut overlay.patch["spec"]["volumes"];
        *volumes = container::items(volumes).cloned().chain(moved).collect();
    }
}

fn mark(kind: InputKind, source: &mut Value, elsewhere: &BTreeSet<InputRef>) {
    let Some(name) = source["name"].as_str().or(source["secretName"].as_str()) else { return };
    if elsewhere.contains(&InputRef { kind, name: name.into() }) {
        source["optional"] = json!(true);
    }
}
