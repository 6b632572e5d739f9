//! `render`: what one node would get, shown or written out. It asks a cluster only for what it was not given.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::bundle::{Bundle, parse};
use super::cluster::{Connection, ask};
use super::lint::{Level, lint};
use super::output::{self, Output};
use super::survey::{Surveyor, only_file, operator_image};
use super::view::rendering::Rendering;
use super::workload::Workload;
use super::{Outcome, files, history, salting, wanted, workload};
use crate::api::{ContentHash, InputSpec, Paths, Revision, StaticPodSet, is_dns_subdomain};
use crate::common::NodeView;
use crate::kubeadm;
use crate::manifest::yaml::Unreadable;
use crate::manifest::{Manifest, Reference};
use crate::node::linux::LinuxDisk;
use crate::node::{Layout, tasks};
use crate::revision::{Content, Document, Observed, Recipe, Rendered, Salt, assemble, assemble_live, inputs_of};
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
    /// Set once something has had to be asked of the cluster.
    #[arg(skip)]
    client: OnceLock<Client>,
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
    let shown: Vec<Rendering> = results.iter().map(|it| Rendering::new(&it.rendered, &it.live, &it.paths)).collect();
    let texts = shown.iter().map(Rendering::text).collect::<Result<Vec<_>, _>>()?;
    options.output.print(&json!({"items": shown}), || texts.join("---\n"))
}

/// What one set gives the node.
struct Product {
    paths: Paths,
    rendered: Rendered,
    live: Content,
    /// The name under which kubeadm's manifest mounts the files.
    shared: Option<ContentHash>,
}

/// What decides the hashes of content that has Secret bytes.
#[derive(Default)]
struct Precedent {
    salt: Option<Salt>,
    latest: Option<Content>,
    /// The revision that is in kubeadm's configuration.
    carried: Option<Content>,
    /// The hash of what the node runs.
    running: Option<ContentHash>,
}

impl Options {
    async fn connect(&self) -> Outcome<Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = self.target.connect().await?;
        Ok(self.client.get_or_init(|| client).clone())
    }

    async fn render(&self, bundle: &Bundle, set: &StaticPodSet) -> Outcome<Product> {
        let recipe = Recipe::from(set);
        let mut inputs = bundle.inputs_of(recipe)?;
        let lacking: Vec<_> = inputs_of(set).into_iter().filter(|input| !inputs.contains_key(input)).collect();
        if !lacking.is_empty() && !self.offline {
            let read = async { wanted::complete(&self.connect().await?, recipe, &mut inputs).await };
            let fix = "add it with -f, or pass --offline if it is optional";
            read.await.map_err(|error| format!("the files lack {}; {fix} ({error})", text::list(lacking, ", ", 5)))?;
        }
        let needs_cluster = !self.offline
            && recipe.inputs.iter().filter_map(InputSpec::source).any(|source| bundle.object(&source).is_none());
        let observed = async {
            let client = if needs_cluster { Some(self.connect().await?) } else { None };
            wanted::observe(client.as_ref(), Some(bundle), recipe, &Observed::NOTHING).await
        };
        let observed = observed.await.map_err(|error| format!("{error}; an observed object can be given with -f"))?;
        let recipe = recipe.with(&observed);
        let content = match set.spec.rollout.pinned_revision {
            None => assemble(recipe, &|input| inputs.get(input))?,
            Some(_) if self.offline => return Err("spec.rollout.pinnedRevision: only the cluster has revisions".into()),
            Some(pinned) => {
                let client = self.connect().await?;
                let stored = workload::find(&client, &format!("sps/{}", set.name())).await?;
                history::content(&stored.revisions(&client).await?, pinned)?.clone()
            }
        };
        let hint = "describe the node with --node-ip, --node-label and --node-annotation";
        let node = self.node(bundle, &content).await.map_err(|error| format!("{error}; or {hint}"))?;
        let (paths, facts) = (&node.paths(&set.spec.paths), node.facts(&content.document));
        let plain = content.render(&facts, paths).map_err(|error| format!("{}: {error}, or {hint}", self.node))?;
        let base = if content.document.is_overlay() && self.output_dir.is_none() {
            Some(self.base(bundle, set, &plain.content.document).await?)
        } else if plain.pod.to_string().contains(kubeadm::UNSET) {
            return Err(format!(
                "{}: a variable has no value for this node; add one to spec.vars or an override",
                self.node
            )
            .into());
        } else {
            None
        };

        let Precedent { salt, latest, carried, running } = self.precedent(bundle, set, &content.document).await?;
        let salted = |content: Content| salt.iter().fold(content, Content::salted);
        let content = match latest.filter(|latest| latest.document.is_same_as(&content.document)) {
            Some(latest) => latest,
            None if recipe.pinned_revision.is_some() => content,
            None => salted(content),
        };
        let hash = content.hashes_for(&facts)?.among(running.as_slice());
        let mut rendered = content.render_as(&hash, &facts, paths)?.unwrap_or(plain);
        if let Some(base) = base {
            let pod = rendered.content.document.pod(Some(&base), paths);
            rendered.pod = pod.map_err(|problem| format!("the overlay does not fit the pod: {problem}"))?;
        }
        let live = salted(assemble_live(recipe, &|input| inputs.get(input))?);
        let carried = carried.filter(|carried| carried.document.shares_files_with(&content.document));
        Ok(Product { paths: paths.clone(), rendered, live, shared: carried.unwrap_or(content).document.shared_name() })
    }

    /// The cluster is asked if it has been already, or for the name that kubeadm's manifest will mount. Files that are
    /// complete must still do without it.
    async fn precedent(&self, bundle: &Bundle, set: &StaticPodSet, document: &Document) -> Outcome<Precedent> {
        let given = salting::in_files(bundle, set.into())?;
        let is_for_kubeadm = self.output_dir.is_some() && document.shared_name().is_some() && document.has_secrets();
        let is_connected = self.client.get().is_some();
        if self.offline || !(is_connected || is_for_kubeadm) {
            return Ok(Precedent { salt: given, ..Precedent::default() });
        }
        match self.read_precedent(set, given.clone()).await {
            Ok(precedent) => Ok(precedent),
            Err(error) if is_for_kubeadm && is_connected && given.is_none() => Err(error),
            Err(error) => {
                if document.has_secrets() && given.is_none() {
                    let what = if is_for_kubeadm { "those in kubeadm-config" } else { "the operator's" };
                    let (name, secret) = (set.name(), Salt::secret());
                    let note =
                        format!("{name}: the directories' names may not be {what}; add {secret} with -f ({error})");
                    output::tell("note", &note);
                }
                Ok(Precedent { salt: given, ..Precedent::default() })
            }
        }
    }

    async fn read_precedent(&self, set: &StaticPodSet, given: Option<Salt>) -> Outcome<Precedent> {
        // Not kept, or the next set would take it that a cluster has answered.
        let client = match self.client.get() {
            Some(client) => client.clone(),
            None => self.target.connect().await?,
        };
        let salt = if given.is_some() { given } else { salting::in_cluster(&client, set.into()).await? };
        let found = workload::look_up(&client, &format!("sps/{}", set.name())).await?;
        let Some(found @ Workload::Set(stored)) = &found else { return Ok(Precedent { salt, ..Precedent::default() }) };
        let (kept, status) = (found.revisions(&client).await?, stored.status());
        let content = |number: Option<Revision>| history::content(&kept, number?).ok().cloned();
        let entry = status.members().find(|entry| entry.node_name.as_str() == self.node);
        Ok(Precedent {
            salt,
            latest: content(status.publication.latest_available_revision),
            carried: content(status.carriage.carried_revision),
            running: entry.and_then(|entry| entry.installation.on_disk().desired_hash),
        })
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
            let client = self.connect().await?;
            let (node, image) = (read_node(client.clone(), &self.node).await?, operator_image(&client, None).await?);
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
                read_node(self.connect().await?, &self.node).await?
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
    let layout = Layout { manifests, resources, ..Layout::in_pod(&rendered.content.document.name) };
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
