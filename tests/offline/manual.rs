//! The manual against the product: the API reference is current, examples are valid, and links lead somewhere.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use static_pod_operator::manifest::yaml::YamlDocument;

use crate::commands::cli;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn listed(directory: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(directory)).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<PathBuf> = entries.filter(|path| path.extension().unwrap_or_default() == extension).collect();
    paths.sort();
    paths
}

fn documents(path: &Path) -> Vec<Value> {
    let sources = YamlDocument::read_all(&path.display().to_string(), &fs::read(path).unwrap()).unwrap();
    sources.into_iter().map(|source| source.value).collect()
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    [".", "docs", "docs/internals"].into_iter().flat_map(|folder| listed(folder, "md")).map(|path| {
        let text = fs::read_to_string(&path).unwrap();
        (path, text)
    })
}

#[test]
fn the_api_reference_is_what_the_crds_say() {
    let folders = [vec![PathBuf::from("crds")], listed("crds", "")].concat();
    let files: Vec<PathBuf> = folders.iter().flat_map(|folder| listed(folder, "yaml")).collect();
    let mut definitions: Vec<Value> = files.iter().flat_map(|path| documents(path)).collect();
    definitions.retain(|definition| definition["spec"]["group"] == "staticpod.dev");
    definitions.sort_by_key(|definition| definition["spec"]["names"]["kind"] != "StaticPodSet");
    let mut page =
        "# API reference\n\nGenerated from [`crds/`](../crds); [CONTRIBUTING.md](../CONTRIBUTING.md#generated-files) \
                    says how. `kubectl explain` prints the same.\n"
            .to_owned();
    for spec in definitions.iter().map(|definition| &definition["spec"]) {
        let (names, version) = (&spec["names"], &spec["versions"][0]);
        let schema = &version["schema"]["openAPIV3Schema"];
        let called: Vec<String> = each(&names["shortNames"]).chain([&names["plural"]]).map(code).collect();
        let (kind, scope) = (words(&names["kind"]), words(&spec["scope"]).to_lowercase());
        let facts = format!("`staticpod.dev/{}`, {scope} scope, {}.", words(&version["name"]), called.join(" or "));
        write!(page, "\n## {kind}\n\n{facts} {}\n", meaning(schema)).unwrap();
        for part in ["spec", "status"] {
            write!(page, "\n### {kind} {part}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n").unwrap();
            rows("", &schema["properties"][part], &mut page);
        }
    }
    let path = Path::new(ROOT).join("docs/api.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    let advice = "docs/api.md is stale; run: UPDATE_DOCS=1 make test ARGS='--test offline manual'";
    assert!(fs::read_to_string(path).unwrap() == page, "{advice}");
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn words(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}

fn code(value: &Value) -> String {
    format!("`{}`", value.as_str().filter(|text| !text.is_empty()).map_or(value.to_string(), String::from))
}

fn meaning(schema: &Value) -> String {
    let rules = each(&schema["x-kubernetes-validations"]).chain(each(&schema["items"]["x-kubernetes-validations"]));
    let rules = rules.map(|rule| format!(" *Rule: {}.*", words(&rule["message"])));
    [words(&schema["description"])].into_iter().chain(rules).collect()
}

fn kind(schema: &Value) -> String {
    let limit = |key: &str| schema[key].as_f64().filter(|limit| *limit < f64::from(i32::MAX));
    match (schema["type"].as_str(), limit("minimum"), limit("maximum")) {
        _ if schema["enum"].is_array() => {
            each(&schema["enum"]).filter(|choice| !choice.is_null()).map(code).collect::<Vec<_>>().join(", ")
        }
        _ if schema["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        _ if schema["format"] == "date-time" => "time".into(),
        _ if schema["additionalProperties"].is_object() => format!("map of {}", kind(&schema["additionalProperties"])),
        (Some("array"), ..) => format!("list of {}", kind(&schema["items"])),
        (Some(name), Some(least), Some(most)) => format!("{name}, {least} to {most}"),
        (Some(name), Some(least), None) => format!("{name}, from {least}"),
        (name, ..) => name.unwrap_or("any").into(),
    }
}

fn rows(prefix: &str, parent: &Value, page: &mut String) {
    for (name, schema) in parent["properties"].as_object().into_iter().flatten() {
        let default = match &schema["default"] {
            _ if each(&parent["required"]).any(|required| required == name) => "required".into(),
            Value::Null => String::new(),
            // Its fields' rows give these.
            Value::Object(fields) if fields.keys().all(|key| !schema["properties"][key]["default"].is_null()) => {
                String::new()
            }
            default => code(default),
        };
        writeln!(page, "| `{prefix}{name}` | {} | {default} | {} |", kind(schema), meaning(schema)).unwrap();
        rows(&format!("{prefix}{name}."), schema, page);
        rows(&format!("{prefix}{name}[]."), &schema["items"], page);
    }
}

#[track_caller]
fn assert_valid(what: &Path, objects: &str) -> String {
    let ended = cli("lint -f given.yaml", objects);
    assert!(ended.code == 0 && ended.out.contains(" is valid"), "{}: {}{}", what.display(), ended.out, ended.err);
    ended.out
}

#[test]
fn every_example_passes_lint() {
    let kubectl = testbed::find_tool("kubectl").unwrap();
    let output =
        |command: &mut Command| testbed::run(command.env("KUBECONFIG", "/dev/null").env("KUBERC", "off")).unwrap();
    for example in listed("examples", "") {
        let files = listed(&example, "yaml");
        let whole = || files.iter().flat_map(|file| documents(file)).filter(Value::is_object);
        let objects = if example.join("kustomization.yaml").exists() {
            output(Command::new(&kubectl).arg("kustomize").arg(&example))
        } else {
            whole().map(|object| object.to_string()).collect::<Vec<_>>().join("\n---\n")
        };
        let said = assert_valid(&example, &objects);
        assert!(!example.ends_with("gitops") || !said.contains("note"), "the reference was not renamed: {said}");
    }
    let overlay = Path::new(ROOT).join("overlays/openshift/set.yaml");
    assert_valid(&overlay, &fs::read_to_string(&overlay).unwrap());

    let mut in_pages = 0;
    for (path, page) in pages() {
        let blocks = page.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        for block in blocks.filter(|block| block.lines().any(|line| line.starts_with("apiVersion: staticpod.dev/"))) {
            assert_valid(&path, block);
            in_pages += 1;
        }
    }
    assert!(in_pages > 0);
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        title.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            if !target.exists() || !(heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading)) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
