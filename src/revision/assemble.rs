//! Gathering a set's template, overrides and inputs into content.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::content::StoredOverride;
use super::gatherer::{Gatherer, SubPaths};
use super::template::{containers, items, normalize, normalize_replica};
use super::volumes::Volume;
use super::{Content, Document, Input, InputRef, MAX_BYTES, Recipe, deployment, overlay};
use crate::api::{InputSpec, Override};
use crate::manifest::{Invalid, Reference, expand, patch};

/// Returns `None` for an input that does not exist.
pub type Find<'a> = dyn Fn(&InputRef) -> Option<&'a Input> + 'a;

fn volumes_in(template: &Value) -> impl Iterator<Item = Volume> {
    items(&template["spec"]["volumes"]).filter_map(|(_, volume)| Volume::parse(volume).ok().flatten())
}

fn volumes_of(recipe: Recipe) -> Vec<Volume> {
    let template = recipe.lowered();
    recipe.overrides.iter().map(|rule| &rule.patch).chain([&*template]).flat_map(volumes_in).collect()
}

fn inputs_where(recipe: Recipe, wanted: impl Fn(&Volume) -> bool) -> BTreeSet<InputRef> {
    let volumes = volumes_of(recipe);
    let inputs = volumes.iter().filter(|volume| wanted(volume)).flat_map(Volume::sources).map(|(input, _)| input);
    inputs.filter(|input| !recipe.copies(input)).collect()
}

/// The ConfigMaps and Secrets of its own namespace that a recipe names.
pub fn inputs_of<'a>(recipe: impl Into<Recipe<'a>>) -> BTreeSet<InputRef> {
    inputs_where(recipe.into(), |_| true)
}

/// Those of them that are in live volumes, or those that are in revisions.
pub fn inputs_by_liveness<'a>(recipe: impl Into<Recipe<'a>>, live: bool) -> BTreeSet<InputRef> {
    let recipe = recipe.into();
    let names = recipe.live_names();
    inputs_where(recipe, |volume| names.contains(&volume.name) == live)
}

/// Whether `input` is a copy that is used, and only where it is marked optional.
pub fn is_optional(recipe: Recipe, input: &InputSpec) -> bool {
    let Some(copy) = &input.copy else { return false };
    let (volumes, wanted) = (volumes_of(recipe), InputRef { kind: copy.kind, name: input.name.clone() });
    let mut uses = volumes.iter().flat_map(Volume::sources).filter(|(found, _)| *found == wanted).peekable();
    uses.peek().is_some() && uses.all(|(_, source)| source.optional == Some(true))
}

/// The volumes that `spec.liveVolumes` and `spec.expand` name.
struct Marked {
    live: BTreeSet<String>,
    expanded: BTreeSet<String>,
}

/// The content of a revision.
pub fn assemble<'a>(recipe: impl Into<Recipe<'a>>, find: &Find) -> Result<Content, Invalid> {
    let spec = recipe.into();
    let template = match spec.overlay {
        Some(_) if !spec.template.is_null() => return Err(Invalid::new("spec", "give either template or overlay")),
        Some(given) => overlay::lower(spec.name(), given)?,
        None if spec.is_deployment() => deployment::lower(normalize_replica(spec.name(), spec.template)?),
        None => normalize(spec.name(), spec.template)?,
    };
    let mut document = Document::new(spec, template);
    let mut files = Gatherer::new(spec, find);
    let marked = Marked { live: spec.live_names(), expanded: spec.expanded_names() };
    document.volumes =
        extract(spec, &marked, &mut document.template, None, &mut files).map_err(|invalid| locate(spec, invalid))?;
    document.live.clone_from(&marked.live);
    (document.vars, document.eject_to) =
        (spec.vars.clone(), spec.eject_to.map(|path| path.trim_end_matches('/').into()));
    for (index, rule) in spec.overrides.iter().enumerate() {
        document.overrides.push(variant(spec, &marked, index, rule, &mut files)?);
    }
    add_observed(spec, &mut document, &mut files)?;

    let named: BTreeSet<&String> =
        document.overrides.iter().flat_map(|variant| &variant.volumes).chain(&document.volumes).collect();
    if let Some(name) = spec.expand.iter().find(|name| !named.contains(&spec.volume_of(name))) {
        return Err(Invalid::new(
            "spec.expand",
            format!(
                "{name:?} is not a configMap, secret or projected volume of a revision; live volumes cannot be expanded"
            ),
        ));
    }
    let own: BTreeSet<String> = volumes_in(&spec.lowered()).map(|volume| volume.name).collect();
    if let Some(name) = spec.live_volumes.iter().find(|name| !own.contains(&spec.volume_of(name))) {
        return Err(Invalid::new(
            "spec.liveVolumes",
            format!("{name:?} is not a configMap, secret or projected volume of {}", spec.field()),
        ));
    }
    let content = files.into_content(document);
    let observed = spec.inputs.iter().filter(|input| input.copy.is_none()).map(|input| &input.name);
    let overridden = spec.overrides.iter().flat_map(|rule| rule.vars.keys());
    let defined: BTreeSet<&String> = spec.vars.keys().chain(observed).chain(overridden).collect();
    if let Some(unknown) = content
        .document
        .references()
        .into_iter()
        .find(|found| matches!(found, Reference::Var(name) if !defined.contains(name)))
    {
        let in_secret =
            content.document.files.iter().find(|file| file.secret && file.references.contains(&unknown.to_string()));
        let what = in_secret.map_or(format!("${{{{ {unknown} }}}}"), |file| {
            format!("a variable in file {}/{}", file.volume, file.path)
        });
        return Err(Invalid::new(
            "spec.vars",
            format!("{what} is not defined; give it a value here, in spec.inputs or in an override"),
        ));
    }
    within_limit(content, spec.field())
}

/// Turns a place in what [`extract`] was given into a field of the object.
fn locate(recipe: Recipe, invalid: Invalid) -> Invalid {
    let Some(given) = recipe.overlay else { return invalid.within("spec.template") };
    let own = items(&given.patch["spec"]["volumes"]).count();
    let mut mounts = given.mounts.keys().enumerate();
    match mounts.find(|(index, _)| invalid.field == format!(".spec.volumes[{}]", own + index)) {
        Some((_, path)) => Invalid { field: format!("spec.overlay.mounts.{path}"), ..invalid },
        None => overlay::locate(invalid),
    }
}

/// Defines the variables of `spec.inputs`.
fn add_observed(recipe: Recipe, document: &mut Document, files: &mut Gatherer) -> Result<(), Invalid> {
    let parts = document.pod_parts().filter(|_| recipe.inputs.iter().any(InputSpec::is_secret));
    let in_pod: BTreeSet<Reference> = parts.flat_map(|pod| expand::references(pod).unwrap_or_default()).collect();
    for (index, input) in recipe.inputs.iter().enumerate() {
        let (name, invalid) = (&input.name, |problem: String| Invalid::new(format!("spec.inputs[{index}]"), problem));
        match (&input.copy, &input.default) {
            (Some(_), Some(_)) => return Err(invalid("a copy has no default; mark its volume optional".into())),
            (Some(_), None) => continue,
            (None, _) => {}
        }
        if recipe.vars.contains_key(name) {
            return Err(invalid(format!("{name} is in spec.vars too; remove it there, and give the input a default")));
        }
        let value = recipe.observed.get(name).ok_or_else(|| invalid(format!("{name} has no value")))?.text();
        if !input.is_secret() {
            document.vars.insert(name.clone(), value);
            continue;
        }
        if in_pod.contains(&Reference::Var(name.clone())) {
            return Err(invalid(format!(
                "{name} is a Secret's value, which would show in the pod's spec; use ${{{{ vars.{name} }}}} only in \
                 the files of a volume that spec.expand names"
            )));
        }
        files.add_secret_var(name, value);
    }
    Ok(())
}

/// The content of the live volumes.
pub fn assemble_live<'a>(recipe: impl Into<Recipe<'a>>, find: &Find) -> Result<Content, Invalid> {
    live(recipe.into(), find, Err)
}

/// The content of those live volumes whose sources are all in order.
pub fn assemble_sound_live(recipe: Recipe, find: &Find) -> Result<Content, Invalid> {
    live(recipe, find, |_| Ok(()))
}

fn live(recipe: Recipe, find: &Find, on_fault: impl Fn(Invalid) -> Result<(), Invalid>) -> Result<Content, Invalid> {
    let (pod, lowered) = (&recipe.overlay.map_or(recipe.template, |given| &given.patch)["spec"], recipe.lowered());
    let mut document =
        Document::new(recipe, json!({"spec": {"securityContext": {"fsGroup": pod["securityContext"]["fsGroup"]}}}));
    document.force_redeployment_reason.clear();
    let mut files = Gatherer::new(recipe, find);
    let names = recipe.live_names();
    for volume in volumes_in(&lowered).filter(|volume| names.contains(&volume.name)) {
        match files.add(&volume, None, false) {
            Ok(()) => drop(document.volumes.insert(volume.name)),
            Err(problem) => on_fault(Invalid::new(format!("live volume {}", volume.name), problem))?,
        }
    }
    within_limit(files.into_content(document), "spec.liveVolumes")
}

fn variant(
    recipe: Recipe,
    marked: &Marked,
    index: usize,
    rule: &Override,
    files: &mut Gatherer,
) -> Result<StoredOverride, Invalid> {
    let mut variant = StoredOverride { rule: rule.clone(), volumes: BTreeSet::new() };
    let place = format!("spec.overrides[{index}]");
    let flags = overlay::flag_map(&format!("{place}.flags"), &rule.flags)?;
    let removed =
        overlay::removals(&format!("{place}.removeFlags"), &rule.remove_flags, |flag| flags.contains_key(flag))?;
    expand::references(&json!(flags)).map_err(|invalid| invalid.within(&format!("{place}.flags")))?;
    (variant.rule.flags, variant.rule.remove_flags) = (flags, removed.into_iter().collect());
    if rule.patch.is_null() {
        return Ok(variant);
    }
    let field = format!("{place}.patch");
    if recipe.overlay.is_some() {
        overlay::check_patch(recipe.name(), &rule.patch, &field)?;
    } else {
        check_patched(recipe, index, &rule.patch, &field)?;
    }
    if !rule.patch["metadata"]["namespace"].is_null() {
        return Err(Invalid::new(field, "the namespace is the same on every node; remove it"));
    }
    variant.volumes = extract(recipe, marked, &mut variant.rule.patch, Some(index), files)
        .map_err(|invalid| invalid.within(&field))?;
    Ok(variant)
}

/// Checks what an override's patch makes of the template.
fn check_patched(recipe: Recipe, index: usize, given: &Value, field: &str) -> Result<(), Invalid> {
    let check = |mut patched: Value| {
        patch::apply(&mut patched, given).map_err(|problem| Invalid::in_patch(index, &problem))?;
        let relocate =
            |invalid: Invalid| Invalid { field: invalid.field.replacen("spec.template", field, 1), ..invalid };
        normalize(recipe.name(), &patched).map(drop).map_err(relocate)
    };
    // The template has passed, so a fault is in the patch, or is that it deletes every container. An outline shows
    // both without a copy of the template for each override. Only the whole gives a fault its place.
    let most_deleted = items(&given["spec"]["containers"]).count();
    let names = items(&recipe.template["spec"]["containers"]).map(|(_, container)| json!({"name": container["name"]}));
    let outline = json!({"spec": {"containers": names.take(most_deleted + 1).collect::<Value>()}});
    check(outline).or_else(|_| check(recipe.template.clone()))
}

/// Takes the files out of a template or a patch, and returns the names of the volumes that they are in.
fn extract(
    recipe: Recipe,
    marked: &Marked,
    template: &mut Value,
    variant: Option<usize>,
    files: &mut Gatherer,
) -> Result<BTreeSet<String>, Invalid> {
    expand::references(template)?;
    let original = template.clone();
    for (field, container) in containers(&original["spec"]) {
        let is_live = |mount: &Value| mount["name"].as_str().is_some_and(|name| marked.live.contains(name));
        let is_partial = |mount: &Value| {
            ["subPath", "subPathExpr"].iter().any(|key| mount[key].as_str().is_some_and(|path| !path.is_empty()))
        };
        if let Some((index, _)) =
            items(&container["volumeMounts"]).find(|(_, mount)| is_live(mount) && is_partial(mount))
        {
            return Err(Invalid::new(
                format!(".spec{field}.volumeMounts[{index}].subPath"),
                "a subPath never sees an update; mount the whole live volume",
            ));
        }
    }
    let (mut names, mut sub_paths) = (BTreeSet::new(), SubPaths::of(&original["spec"]));
    for (index, volume) in items(&original["spec"]["volumes"]) {
        // A volume that stands for an environment entry is named after that entry's place.
        let entry = volume["name"].as_str().filter(|name| recipe.is_deployment() && name.starts_with('.'));
        let place = entry.map_or(format!(".spec.volumes[{index}]"), |place| format!(".spec{place}"));
        let invalid = |problem: String| Invalid::new(&place, problem);
        let Some(volume) = Volume::parse(volume).map_err(invalid)? else { continue };
        // Where the files came from is not content: renaming a ConfigMap restarts nothing.
        template["spec"]["volumes"][index] = json!({"name": volume.name});
        if variant.is_some() || recipe.overlay.is_some() {
            template["spec"]["volumes"][index]["$patch"] = json!("replace");
        }
        match (marked.live.contains(&volume.name), variant) {
            (true, None) => {}
            (true, Some(_)) => {
                return Err(invalid("a live volume is the same on every node; give this one another name".into()));
            }
            (false, _) => {
                files.add(&volume, variant, marked.expanded.contains(&volume.name)).map_err(invalid)?;
                files.check_mounts(&volume, variant, &mut sub_paths)?;
                names.insert(volume.name);
            }
        }
    }
    Ok(names)
}

fn within_limit(content: Content, field: &str) -> Result<Content, Invalid> {
    match content.size() {
        size if size > MAX_BYTES => Err(Invalid::new(
            field,
            format!(
                "with its files it takes {size} bytes, and a revision, being one Secret, holds {MAX_BYTES}; \
                 select fewer keys with items, or move large files into the image"
            ),
        )),
        _ => Ok(content),
    }
}
