//! `adopt`: print the set that describes a static pod which already runs.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{ChangedManifest, Imported, NodePod, adopt, adopt_edits, import, import_beside, merge};
use crate::api::{NodeSelector, Paths, StaticPodSet, crd, is_dns_label};
use crate::cli::cluster::{Connection, ask, get_set, nodes};
use crate::cli::survey::{Surveyor, only_file, operator_image};
use crate::cli::wanted::read_input;
use crate::cli::{Outcome, files};
use crate::common::NodeView;
use crate::kubeadm::{self, Component, Config};
use crate::manifest::Manifest;
use crate::manifest::yaml::{self, YamlDocument};
use crate::node::tasks::Survey;
use crate::revision::{InputKind, InputRef};
use crate::text;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The static pod's name, without the node's
    #[arg(required_unless_present = "from_file")]
    name: Option<String>,
    /// Convert this manifest, with no cluster; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "merge")]
    from_file: Option<PathBuf>,
    /// Print the whole pod as a template, also for one of kubeadm's, which otherwise gets an overlay
    #[arg(long)]
    template: bool,
    /// Print the existing set with the edits made on its nodes merged into its template
    #[arg(long, conflicts_with_all = ["selector", "manifest_dir", "template"])]
    merge: bool,
    /// The nodes, as in kubectl; by default the control plane's
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<NodeSelector>,
    /// The kubelet's staticPodPath, if it is not /etc/kubernetes/manifests
    #[arg(long, value_name = "DIR")]
    manifest_dir: Option<String>,
    /// The image of the pods that read the nodes; by default the installed operator's
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    target: Connection,
}

pub(in crate::cli) async fn run(options: Options) -> Outcome {
    let name = options.name.as_deref().unwrap_or_default();
    let (mut set, notes) = match &options.from_file {
        Some(path) => {
            let (source, mut notes) = YamlDocument::read_manifest(&files::name(path), &files::read(path)?)?;
            let Imported { name, template, notes: more } = import(&source)?;
            notes.extend(more);
            if options.name.as_ref().is_some_and(|wanted| *wanted != name) {
                return Err(format!("{} defines pod {name}, and a set takes its pod's name", files::name(path)).into());
            }
            let (set, more) = adopt(&name, vec![NodePod { node: None, template }]);
            notes.extend(more);
            (set, notes)
        }
        None if !crd::is_valid_name(name) => return Err(format!("{name:?} cannot be the name of a set").into()),
        None if options.merge => return merge_from_nodes(&options, name).await,
        None => from_nodes(&options, name).await?,
    };
    if let Some(selector) = &options.selector {
        set["spec"]["nodeSelector"] = json!(selector);
    }
    if let Some(directory) = &options.manifest_dir {
        set["spec"]["paths"] = json!({"manifestDir": directory});
    }
    print(&set, &[], &notes)
}

async fn survey(
    options: &Options,
    client: &Client,
    name: &str,
    selector: &NodeSelector,
    paths: &Paths,
) -> Outcome<Vec<(NodeView, Survey)>> {
    let nodes = nodes(client, selector).await?;
    let image = operator_image(client, options.image.as_deref()).await?;
    Surveyor { client, name, namespace: "kube-system", paths, image }.all(nodes).await
}

async fn from_nodes(options: &Options, name: &str) -> Outcome<(Value, Vec<String>)> {
    let mut paths = Paths::default();
    paths.manifest_dir = options.manifest_dir.clone().unwrap_or(paths.manifest_dir);
    let client = options.target.connect().await?;
    let has_set = ask(&format!("read set {name}"), Api::<StaticPodSet>::all(client.clone()).get_metadata_opt(name))
        .await?
        .is_some();
    let (mut pods, mut notes, mut lacking) = (Vec::<NodePod>::new(), Vec::new(), Vec::new());
    let surveys = survey(options, &client, name, &options.selector.clone().unwrap_or_default(), &paths).await?;
    let searched: BTreeSet<String> = surveys.iter().map(|(node, _)| node.paths(&paths).manifest_dir.clone()).collect();
    for (node, survey) in surveys {
        let Some((source, passed_over)) = only_file(&node, &survey, &paths)? else {
            lacking.push(node.name);
            continue;
        };
        // An ejected pod keeps its marks, but needs nothing of the set's any more.
        let manifest = Manifest::from(source.value.clone());
        let needs_set = manifest.host_paths().any(|(path, _)| path.starts_with(&paths.resource_dir));
        if needs_set || (manifest.hash(name).is_some() && has_set) {
            return Err(
                format!("{} was written for a set already; apply that set again, or use --merge", source.file).into()
            );
        }
        let imported = import_beside(&source, &mirror(&client, &source.value, name, &node).await?)?;
        if pods
            .iter()
            .any(|other| other.template["metadata"]["namespace"] != imported.template["metadata"]["namespace"])
        {
            return Err(source
                .fault("metadata.namespace", "differs from another node's; adopt each group with --selector")
                .into());
        }
        notes.extend(passed_over.into_iter().chain(imported.notes));
        pods.push(NodePod { node: Some(node), template: imported.template });
    }
    if pods.is_empty() {
        return Err(format!(
            "no file in {} on those nodes defines a pod called {name}; see --selector and --manifest-dir",
            text::list(searched, " or ", 5)
        )
        .into());
    }
    let config = if options.template { None } else { kubeadms_config(&client, name, &pods).await? };
    let effect = if config.is_some() { "will refuse the overlay" } else { "applying the set will start one there" };
    notes.extend(lacking.iter().map(|node| format!("{node} has no such pod, and {effect}")));
    let (set, more) = match config {
        Some((component, config)) => adopt_edits(component, &config, &pods),
        None => adopt(name, pods),
    };
    notes.extend(more);
    Ok((set, notes))
}

/// The mirror pod as the API server has it, with any fields that our types would lose. Null if there is none.
async fn mirror(client: &Client, pod: &Value, name: &str, node: &NodeView) -> Outcome<Value> {
    let namespace = pod["metadata"]["namespace"].as_str().filter(|given| is_dns_label(given)).unwrap_or("default");
    let pods = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()));
    let name = format!("{name}-{}", node.name);
    Ok(ask(&format!("read pod {name}"), pods.get_opt(&name)).await?.map(|found| found.data).unwrap_or_default())
}

/// `None` unless kubeadm wrote these pods, and keeps its configuration in the cluster.
async fn kubeadms_config(client: &Client, name: &str, pods: &[NodePod]) -> Outcome<Option<(Component, Config)>> {
    let namespace = pods.first().and_then(|pod| pod.template["metadata"]["namespace"].as_str()).unwrap_or_default();
    let component = Component::named(namespace, name).filter(|it| pods.iter().all(|pod| it.labels(&pod.template)));
    let Some(component) = component else { return Ok(None) };
    let object = InputRef { kind: InputKind::ConfigMap, name: kubeadm::CONFIG_MAP.into() };
    let Some(map) = ask(&format!("read {object}"), read_input(client.clone(), namespace, &object)).await? else {
        return Ok(None);
    };
    let text = text::decode(map.data.get(kubeadm::CONFIG_KEY).map_or(&[], Vec::as_slice));
    let config = Config::parse(&text).map_err(|error| format!("{error}; or pass --template"))?;
    Ok(Some((component, config)))
}

async fn merge_from_nodes(options: &Options, name: &str) -> Outcome {
    let client = options.target.connect().await?;
    let set = get_set(&client, name).await?;
    if set.spec.overlay.is_some() {
        return Err(format!(
            "{name} is an overlay, and has no template to merge into; make the change in spec.overlay"
        )
        .into());
    }
    let (mut changes, mut unchanged, mut remarks) = (Vec::new(), Vec::new(), Vec::new());
    for (node, survey) in survey(options, &client, name, &set.spec.node_selector, &set.spec.paths).await? {
        let base = survey.base.as_ref().and_then(|base| yaml::as_the_kubelet_reads(base.as_bytes()));
        match base.zip(only_file(&node, &survey, &set.spec.paths)?) {
            Some((base, (source, passed_over))) => {
                // An edit is merged as it was made, so the file vouches for its own fields.
                remarks.extend(passed_over.into_iter().chain(import_beside(&source, &source.value)?.notes));
                changes.push(ChangedManifest { node, base, changed: source.value });
            }
            None => unchanged.push(node.name),
        }
    }
    let mut merged = merge(&set, &changes);
    merged.notes.extend(remarks);
    if changes.is_empty() {
        merged.notes.push("no node's manifest has been changed, so there is nothing to merge".into());
    } else if !unchanged.is_empty() {
        let nodes = text::list(unchanged, ", ", 5);
        merged.notes.push(format!("applying this takes the change to {nodes} too"));
    }
    print(&merged.set, &merged.conflicts, &merged.notes)?;
    match merged.conflicts.len() {
        0 => Ok(()),
        _ => {
            Err(format!("review the set before applying it; it has conflicts:\n{}", merged.conflicts.join("\n")).into())
        }
    }
}

/// Conflicts go into the file too, where a reviewer will see them.
fn print(set: &Value, conflicts: &[String], notes: &[String]) -> Outcome {
    for note in notes {
        crate::cli::output::tell("note", note);
    }
    let mut out = std::io::stdout().lock();
    for conflict in conflicts {
        writeln!(out, "# CONFLICT {}", text::printable(conflict).replace(['\n', '\u{2028}', '\u{2029}'], " "))?;
    }
    Ok(write!(out, "{}", text::escape_controls(&yaml::write(set)?))?)
}
