//! `gather`: one archive for a bug report.
//!
//! No Secret or ConfigMap goes in, and nothing that a static pod or a check has said: its log, its termination message and its
//! probes' events may all quote a secret.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::GzEncoder;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DynamicObject, ListParams, LogParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::Outcome;
use super::cluster::{Connection, OPERATOR, ask};
use super::output::{self, Format};
use super::subject::{self, Subject};
use super::view::{self, history};
use super::workload::Workload;
use crate::api::labels::Role;
use crate::api::{ControlPlaneSet, Moment};
use crate::common::machines::MACHINES;
use crate::kinds::static_pod_set::PodView;
use crate::text;

const LOG_LINES: i64 = 10_000;
/// Of one set's node-side pods. Each may take a request's whole deadline if its node is down.
const MOST_LOGS: usize = 20;

#[derive(clap::Args)]
pub(super) struct Options {
    /// NAME or KIND/NAME; every set if left out
    set: Option<String>,
    /// The archive to write, which must not exist; by default static-pod-operator-TIME.tar.gz
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: Connection,
}

/// A part that cannot be read is noted, and the rest is gathered: a broken cluster is the usual case.
struct Dossier {
    client: Client,
    files: Vec<(String, String)>,
    errors: Vec<String>,
}

pub(super) async fn run(options: Options) -> Outcome {
    let client = options.target.connect().await?;
    let subjects = subject::chosen(&client, options.set.as_deref()).await?;
    let mut dossier = Dossier { client, files: Vec::new(), errors: Vec::new() };
    dossier.cluster().await;
    for subject in &subjects {
        match subject {
            Subject::Workload(workload) => dossier.workload(workload).await,
            Subject::Machines(set) => dossier.machines(set).await,
        }
    }
    let now = Moment::now().whole_seconds();
    let stem = format!("static-pod-operator-{}", now.to_string().replace([':', '-'], ""));
    let path = options.output.unwrap_or_else(|| format!("{stem}.tar.gz").into());
    if !dossier.errors.is_empty() {
        output::tell("note", &format!("{} parts could not be read; errors.txt lists them", dossier.errors.len()));
        dossier.files.push(("errors.txt".into(), text::printable(&dossier.errors.join("\n")) + "\n"));
    }
    let write = || {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        for (name, content) in &dossier.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(now.since(Moment(0)).as_secs());
            archive.append_data(&mut header, format!("{stem}/{name}"), content.as_bytes())?;
        }
        archive.into_inner()?.finish()?.sync_all()
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    output::write(&format!("{}\n", text::printable(&path.display().to_string())))
}

impl Dossier {
    fn keep<T>(&mut self, found: Outcome<T>) -> Option<T> {
        found.map_err(|error| self.errors.push(error.to_string())).ok()
    }

    fn text(&mut self, name: String, content: Outcome<String>) {
        if let Some(content) = self.keep(content) {
            self.files.push((name, text::printable(&content)));
        }
    }

    fn objects(&mut self, name: String, objects: Outcome<impl Serialize>) {
        self.text(name, objects.and_then(|objects| Format::Yaml.encode(&objects)));
    }

    async fn cluster(&mut self) {
        let client = self.client.clone();
        let server = ask("read the server's version", client.apiserver_version()).await;
        let versions = server.map(|server| json!({"cli": env!("CARGO_PKG_VERSION"), "kubernetes": server.git_version}));
        self.objects("versions.yaml".into(), versions);
        let nodes = ask("list the nodes", Api::<Node>::all(client.clone()).list(&ListParams::default())).await;
        self.objects("nodes.yaml".into(), nodes);

        let labelled = ListParams::default().labels(OPERATOR);
        let deployments = ask("find the operator", Api::<Deployment>::all(client.clone()).list(&labelled)).await;
        for deployment in self.keep(deployments).into_iter().flatten() {
            let namespace = deployment.namespace().unwrap_or_default();
            let directory = format!("operator/{namespace}");
            self.objects(format!("{directory}/{}.yaml", deployment.name_any()), Ok(deployment));
            let leases = Api::<Lease>::namespaced(client.clone(), &namespace);
            self.objects(
                format!("{directory}/leases.yaml"),
                ask("list the Leases", leases.list(&ListParams::default())).await,
            );
            let pods =
                ask("list the operator's pods", Api::<Pod>::namespaced(client.clone(), &namespace).list(&labelled))
                    .await;
            let pods = self.keep(pods).map(|pods| pods.items).unwrap_or_default();
            self.objects(format!("{directory}/pods.yaml"), Ok(&pods));
            self.logs(&directory, pods.iter()).await;
        }
    }

    async fn events(&mut self, directory: &str, subject: &ObjectMeta) {
        let about =
            ListParams::default().fields(&format!("involvedObject.uid={}", subject.uid.as_deref().unwrap_or_default()));
        let events =
            ask("list the events", Api::<Event>::namespaced(self.client.clone(), "default").list(&about)).await;
        self.objects(format!("{directory}/events.yaml"), events);
    }

    async fn machines(&mut self, set: &ControlPlaneSet) {
        let directory = format!("cps/{}", set.name_any());
        self.objects(format!("{directory}/object.yaml"), Ok(set));
        self.text(format!("{directory}/status.txt"), Ok(view::machines::report(set).text(false)));
        self.events(&directory, &set.metadata).await;
        // All of the namespace's, since one that the selector has lost may be the trouble.
        let (namespace, resource) = (&set.spec.template.metadata.namespace, MACHINES.all().resource());
        let machines = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &resource);
        self.objects(
            format!("{directory}/machines.yaml"),
            ask("list the Machines", machines.list(&ListParams::default())).await,
        );
    }

    async fn workload(&mut self, workload: &Workload) {
        let (client, directory, name) = (self.client.clone(), workload.address(), workload.name());
        let object = ask(&format!("read {name}"), workload.kind().api(&client).get(name)).await;
        self.objects(format!("{directory}/object.yaml"), object);
        self.text(format!("{directory}/status.txt"), workload.report(&client).await.map(|report| report.text(false)));
        let entries = workload.revisions(&client).await.map(|kept| history::entries(&kept, &workload.ledger()));
        self.objects(format!("{directory}/history.yaml"), entries);

        self.events(&directory, workload.metadata()).await;
        let labelled = ListParams::default().labels(&format!("{}={name}", workload.label()));
        let budgets = Api::<PodDisruptionBudget>::namespaced(client.clone(), workload.namespace());
        self.objects(format!("{directory}/budgets.yaml"), ask("list the budgets", budgets.list(&labelled)).await);

        let pods =
            ask("list the pods", Api::<Pod>::namespaced(client, workload.namespace()).list(&ListParams::default()))
                .await;
        let mut pods = self.keep(pods).map(|pods| pods.items).unwrap_or_default();
        let view = |pod: &Pod| PodView::of(pod).filter(|view| view.owner.is(workload.recipe().subject));
        pods.retain(|pod| view(pod).is_some() || pod.labels().get(workload.label()).is_some_and(|set| set == name));
        let is_ours =
            |pod: &&Pod| view(pod).is_some_and(|view| !matches!(view.role, Role::Operand | Role::Survey | Role::Job));
        let shown = pods.iter().map(|pod| if is_ours(&pod) { json!(pod) } else { without_last_words(json!(pod)) });
        self.objects(format!("{directory}/pods.yaml"), Ok(shown.collect::<Vec<_>>()));
        let is_telling = |pod: &&Pod| {
            view(pod).is_some_and(|view| !(view.ready && matches!(view.role, Role::Guard | Role::Audit | Role::Census)))
        };
        self.logs(&directory, pods.iter().filter(is_ours).filter(is_telling).take(MOST_LOGS)).await;
    }

    async fn logs(&mut self, directory: &str, pods: impl Iterator<Item = &Pod>) {
        let runs = pods.flat_map(|pod| {
            let mut containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
            let has_restarted = containers.any(|container| container.restart_count > 0);
            [Some((pod, false)), has_restarted.then_some((pod, true))].into_iter().flatten()
        });
        let read = async |(pod, previous): (&Pod, bool)| {
            let (name, api) =
                (pod.name_any(), Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default()));
            let parameters =
                LogParams { previous, tail_lines: Some(LOG_LINES), timestamps: true, ..LogParams::default() };
            let log = ask(&format!("read the log of {name}"), api.logs(&name, &parameters)).await;
            (format!("{directory}/{name}{}.log", if previous { ".previous" } else { "" }), log)
        };
        for (name, log) in futures::future::join_all(runs.map(read)).await {
            self.text(name, log);
        }
    }
}

fn without_last_words(mut pod: Value) -> Value {
    for list in ["/status/initContainerStatuses", "/status/containerStatuses", "/status/ephemeralContainerStatuses"] {
        for container in pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            for place in ["/state/terminated/message", "/lastState/terminated/message"] {
                if let Some(message) = container.pointer_mut(place) {
                    *message = json!("[left out]");
                }
            }
        }
    }
    pod
}
