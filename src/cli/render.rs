//! `render`: what one node would get, shown or written out. It asks a cluster only for what it was not given.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::bundle::{Bundle, parse};
use super::cluster::{Connection, ask};
use super::lint::{Level, lint};
use super::output::{self, Output};
use super::survey::{Surveyor, only_file, operator_image};
use super::view::rendering::Rendering;
use super::{Outcome, files, history, wanted, workload};
use crate::api::{ContentHash, InputSpec, Paths, StaticPodSet, is_dns_subdomain};
use crate::common::NodeView;
use crate::kubeadm;
use crate::manifest::yaml::Unreadable;
use crate::manifest::{Manifest, Reference};
use crate::node::linux::LinuxDisk;
use crate::node::{Layout, tasks};
use crate::revision::{Content, Document, Observed, Recipe, Rendered, assemble, assemble_live, inputs_of};
use crate::text;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Sets, with any of their ConfigMaps and Secrets, the Node, and for an overlay the Pod that it changes: a file, a directory, or - for standard input
    #[arg(long, short, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,
    /// The node's name
    #[arg(long, value_name = "NAME")]
    node: String,
    /// Its InternalIP. With any --node-… flag, the Node is not read from the cluster
    #[arg(long, value_name = "IP")]
    node_ip: Option<IpAddr>,
    /// One of its labels
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    node_label: Vec<(String, String)>,
    /// One of its annotations
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    node_annotation: Vec<(String, String)>,
    /// Ask no cluster: an input that is not in the files does not exist
    #[arg(long)]
    offline: bool,
    /// Write the manifest and its files, those from Secrets too, below this directory, which stands for the node's /
    #[arg(long, value_name = "DIR", conflicts_with = "format")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Connection,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}

pub(super) async fn run(options: Options) -> Outcome {
    let bundle = files::bundle(&options.filename)?;
    // No API server will check these files, and their names become paths.
    if let Some(fault) = lint(&bundle, Level::Note)?.findings.into_iter().find(|found| found.level == Level::Error) {
        return Err(Unreadable { file: fault.file, line: fault.line, problem: fault.message }.into());
    }
    let sets = bundle.sets()?;
    if sets.is_empty() {
        return Err(format!("{} holds no StaticPodSet", bundle.name).into());
    }
    let mut results = Vec::new();
    for set in &sets {
        results.push(options.render(&bundle, set).await.map_err(|error| format!("{}: {error}", set.name()))?);
    }
    if let Some(root) = &options.output_dir {
        return results.iter().try_for_each(|product| write_out(root, product));
    }
    let shown: Vec<Rendering> = results.iter().map(|it| Rendering::new(&it.rendered, &it.live, it.paths)).collect();
    let texts = shown.iter().map(Rendering::text).collect::<Result<Vec<_>, _>>()?;
    options.output.print(&json!({"items": shown}), || texts.join("---\n"))
}

/// What one set gives the node.
struct Product<'a> {
    paths: &'a Paths,
    rendered: Rendered,
    live: Content,
    /// The name under which kubeadm's manifest mounts the files.
    shared: Option<ContentHash>,
}

impl Options {
    async fn render<'a>(&self, bundle: &Bundle, set: &'a StaticPodSet) -> Outcome<Product<'a>> {
        let recipe = Recipe::from(set);
        let mut inputs = bundle.inputs_of(recipe)?;
        let lacking: Vec<_> = inputs_of(set).into_iter().filter(|input| !inputs.contains_key(input)).collect();
        if !lacking.is_empty() && !self.offline {
            let read = async { wanted::complete(&self.target.connect().await?, recipe, &mut inputs).await };
            let fix = "add it with -f, or pass --offline if it is optional";
            read.await.map_err(|error| format!("the files lack {}; {fix} ({error})", text::list(lacking, ", ", 5)))?;
        }
        let needs_cluster = !self.offline
            && recipe.inputs.iter().filter_map(InputSpec::source).any(|source| bundle.object(&source).is_none());
        let observed = async {
            let client = if needs_cluster { Some(self.target.connect().await?) } else { None };
            wanted::observe(client.as_ref(), Some(bundle), recipe, &Observed::NOTHING).await
        };
        let observed = observed.await.map_err(|error| format!("{error}; an observed object can be given with -f"))?;
        let recipe = recipe.with(&observed);
        let content = match set.spec.rollout.pinned_revision {
            None => assemble(recipe, &|input| inputs.get(input))?,
            Some(_) if self.offline => return Err("spec.rollout.pinnedRevision: only the cluster has revisions".into()),
            Some(pinned) => {
                let client = self.target.connect().await?;
                let stored = workload::find(&client, &format!("sps/{}", set.name())).await?;
                history::content(&stored.revisions(&client).await?, pinned)?.clone()
            }
        };
        let hint = "describe the node with --node-ip, --node-label and --node-annotation";
        let node = self.node(bundle, &content).await.map_err(|error| format!("{error}; or {hint}"))?;
        let rendered = content.render(&node.facts(&content.document), &set.spec.paths);
        let mut rendered = rendered.map_err(|error| format!("{}: {error}, or {hint}", self.node))?;
        let (paths, document) = (&set.spec.paths, &rendered.content.document);
        if document.is_overlay() && self.output_dir.is_none() {
            let pod = document.pod(Some(&self.base(bundle, set, document).await?), paths);
            rendered.pod = pod.map_err(|problem| format!("the overlay does not fit the pod: {problem}"))?;
        } else if rendered.pod.to_string().contains(kubeadm::UNSET) {
            return Err(format!(
                "{}: a variable has no value for this node; add one to spec.vars or an override",
                self.node
            )
            .into());
        }
        let live = assemble_live(recipe, &|input| inputs.get(input))?;
        Ok(Product { paths, rendered, live, shared: content.document.shared_name() })
    }

    /// The owner's manifest that an overlay changes: from the files, or else from the node.
    async fn base(&self, bundle: &Bundle, set: &StaticPodSet, document: &Document) -> Outcome<Value> {
        if let Some(given) = bundle.of_kind("Pod").rfind(|given| given.value["metadata"]["name"] == set.name()) {
            return Ok(document.owners_part(&given.value, None));
        }
        let fix = format!("add the manifest of pod {} with -f", set.name());
        if self.offline {
            return Err(format!("an overlay changes the manifest that the node has; {fix}").into());
        }
        let read = async {
            let client = self.target.connect().await?;
            let (node, image) = (read_node(client.clone(), &self.node).await?, operator_image(&client).await?);
            let (name, namespace, paths) = (set.name(), set.operand_namespace(), &set.spec.paths);
            let found = Surveyor { client: &client, name, namespace, paths, image }.all(vec![node]).await?;
            let (node, survey) = found.first().ok_or("the node gave no answer")?;
            let (file, _) = only_file(node, survey, paths)?.ok_or(format!("{} has no such pod", node.name))?;
            let is_ours = Manifest::from(file.value.clone()).hash(name).is_some();
            let recorded = survey.lineage.base();
            Outcome::Ok(
                recorded.filter(|_| is_ours).cloned().unwrap_or_else(|| document.owners_part(&file.value, recorded)),
            )
        };
        Ok(read.await.map_err(|error| format!("{error}; or {fix}"))?)
    }

    async fn node(&self, bundle: &Bundle, content: &Content) -> Outcome<NodeView> {
        let document = &content.document;
        let needs_more_than_a_name = document.overrides.iter().any(|variant| variant.rule.node_selector.is_some())
            || document.references().iter().any(|asked| !matches!(asked, Reference::Name | Reference::Var(_)));
        let is_described = self.node_ip.is_some() || !self.node_label.is_empty() || !self.node_annotation.is_empty();
        let mut node = match bundle.of_kind("Node").rfind(|given| given.value["metadata"]["name"] == *self.node) {
            Some(given) => parse::<Node>(given)?.into(),
            None if needs_more_than_a_name && !is_described && !self.offline => {
                read_node(self.target.connect().await?, &self.node).await?
            }
            None => NodeView { name: self.node.as_str().into(), ..NodeView::default() },
        };
        node.ip = self.node_ip.or(node.ip);
        node.labels.extend(self.node_label.iter().cloned());
        node.annotations.extend(self.node_annotation.iter().cloned());
        Ok(node)
    }
}

async fn read_node(client: Client, name: &str) -> Outcome<NodeView> {
    // The name goes into a URL.
    if !is_dns_subdomain(name) {
        return Err(format!("{name:?} cannot be the name of a Node").into());
    }
    Ok(ask(&format!("read Node {name}"), Api::<Node>::all(client).get(name)).await?.into())
}

/// On a node's mounted disk, an absolute link leads to this machine's own files.
fn stay_inside(root: &Path, path: &Path) -> Outcome {
    let Ok(top) = root.canonicalize() else { return Ok(()) };
    let real = path.ancestors().find_map(|part| part.canonicalize().ok());
    if real.is_some_and(|real| !real.starts_with(&top)) {
        let (path, root) = (path.display(), root.display());
        return Err(format!("{path} leads out of {root} through a link; render into an empty directory").into());
    }
    Ok(())
}

fn write_out(root: &Path, Product { paths, rendered, live, shared }: &Product) -> Outcome {
    let document = &rendered.content.document;
    if document.eject_to.is_some() || (document.is_overlay() && document.component().is_none()) {
        return Err(
            format!("{}: only the operator can write this set's files; leave --output-dir out", document.name).into()
        );
    }
    let [manifests, resources] =
        [&paths.manifest_dir, &paths.resource_dir].map(|path| root.join(path.trim_start_matches('/')));
    stay_inside(root, &manifests)?;
    stay_inside(root, &resources.join(&rendered.content.document.name))?;
    for directory in [&manifests, &resources] {
        std::fs::create_dir_all(directory)
            .map_err(|error| format!("cannot create {}: {error}", directory.display()))?;
    }
    let layout = Layout { set: rendered.content.document.name.clone(), manifests, resources };
    let (manifest, home) = (layout.manifest(), layout.home());
    let has_group = !rendered.pod["spec"]["securityContext"]["fsGroup"].is_null();
    let hint = if has_group { "; giving files the pod's fsGroup takes root" } else { "" };
    if document.is_overlay() {
        tasks::provision_files(&LinuxDisk, &layout, rendered, live, shared.as_ref())
            .map_err(|error| format!("{error}{hint}"))?;
        return output::write(&text::printable(&format!("{}/\n", home.display())));
    }
    if !tasks::provision(&LinuxDisk, &layout, rendered, live, shared.as_ref())
        .map_err(|error| format!("{error}{hint}"))?
    {
        return Err(format!(
            "{} is there already, and differs; remove it, or choose another directory",
            manifest.display()
        )
        .into());
    }
    output::write(&text::printable(&format!("{}\n{}/\n", manifest.display(), home.display())))
}
