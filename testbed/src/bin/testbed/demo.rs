//! The quick start, played through on a fresh cluster.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::json;
use testbed::{Cluster, During, Image, OperatorProcess, Options, kubelets::Kubelets};

use crate::{
    error::{Error, Result},
    rollout,
};

pub const IMAGE: &str = "target/image.tar";
pub const CLUSTER_OPERATOR_CRD: &str = "crds/clusteroperator.yaml";
pub const MANIFESTS: &str = "manifests";
const EXAMPLE: &str = "examples/web";
pub const OPERATOR: &str = "static-pod-operator";
const NODES: usize = 3;

/// A cluster, with whatever stands in for real nodes.
pub struct Demo {
    simulation: Option<(Kubelets, OperatorProcess)>,
    /// Last, so that it outlives its clients.
    pub cluster: Cluster,
}

pub fn run(must_simulate: bool) -> Result<Demo> {
    require(&[CLUSTER_OPERATOR_CRD, MANIFESTS, EXAMPLE])?;
    let obstacle = Cluster::check_machine(&Options::nodes(NODES)).err().map(|error| error.to_string());
    let demo = match obstacle.or(must_simulate.then(|| "--simulate was given".into())) {
        Some(obstacle) => simulate(&obstacle)?,
        None => boot()?,
    };
    play(&demo).inspect_err(|_| print_evidence(&demo.cluster))?;
    if demo.simulation.is_some() {
        println!("\nThe kubelets were SIMULATED: no container ran, and the times are not a real node's.");
    }
    Ok(demo)
}

pub fn require(paths: &[&'static str]) -> Result<()> {
    paths.iter().find(|path| !Path::new(path).exists()).map_or(Ok(()), |path| Err(Error::MissingInput { path }))
}

/// It is built beside this program.
pub fn operator_binary() -> Result<PathBuf> {
    Ok(std::env::current_exe().during("find this program")?.with_file_name(OPERATOR))
}

fn boot() -> Result<Demo> {
    heading("Boot a control plane and three nodes");
    let started = Instant::now();
    let cluster = Cluster::boot(Options::nodes(NODES))?;
    cluster.load(&Image::operator(&operator_binary()?)?)?;
    println!("Up in {:.0?}.", started.elapsed());
    show(&cluster, &["get", "nodes"])?;

    install(&cluster)?;
    let deployment = format!("deployment/{OPERATOR}");
    show(&cluster, &["-n", OPERATOR, "rollout", "status", &deployment, "--timeout=2m"])
        .inspect_err(|_| print_evidence(&cluster))?;
    Ok(Demo { simulation: None, cluster })
}

fn simulate(obstacle: &str) -> Result<Demo> {
    heading("Boot an API server and three SIMULATED nodes");
    println!("Real nodes are not used: {obstacle}.");
    println!("The API server, the operator and its node-side code are real. The kubelets and containers are not.");
    let cluster = Cluster::boot(Options::on_loopback())?;
    let kubelets = Kubelets::start(cluster.kubeconfig(), "kube-system");
    (1..=NODES).for_each(|number| kubelets.add(&format!("node-{number}")));
    show(&cluster, &["get", "nodes"])?;

    install(&cluster)?;
    let operator = cluster.run_operator(&operator_binary()?, &cluster.operator_kubeconfig()?)?;
    println!("\nNo node can run the Deployment, so the operator runs as a process, with the same permissions.");
    Ok(Demo { simulation: Some((kubelets, operator)), cluster })
}

fn install(cluster: &Cluster) -> Result<()> {
    heading("Install the operator");
    show(cluster, &["create", "-f", CLUSTER_OPERATOR_CRD])?;
    show(cluster, &["apply", "-k", MANIFESTS])?;
    Ok(await_definitions(cluster)?)
}

/// `kubectl wait` fails on a definition that has no status yet.
pub fn await_definitions(cluster: &Cluster) -> testbed::Result<()> {
    let wait = || cluster.kubectl(["wait", "crd", "--all", "--for=condition=Established"]).map(|_| Some(()));
    testbed::wait_for("the definitions to be served", Duration::from_mins(1), wait)
}

fn play(Demo { cluster, .. }: &Demo) -> Result<()> {
    heading("Put a web server on every node, as a static pod");
    show(cluster, &["apply", "-k", EXAMPLE])?;
    let first = rollout::follow(cluster, 0)?;

    heading("Change its ConfigMap, and the nodes follow one at a time");
    let patch = json!({ "data": { "index.html": "Hello again\n" } }).to_string();
    show(cluster, &["-n", "kube-system", "patch", "configmap", "web-content", "-p", &patch])?;
    rollout::follow(cluster, first)?;

    heading("The result");
    show(cluster, &["get", "sps"])?;
    show(cluster, &["get", "clusteroperator"])
}

fn heading(text: &str) {
    println!("\n== {text}");
}

/// Runs kubectl, and prints the command as a user would type it.
fn show(cluster: &Cluster, args: &[&str]) -> Result<()> {
    let quoted = args.iter().map(|arg| if arg.contains(['"', ' ']) { format!("'{arg}'") } else { (*arg).to_owned() });
    println!("\n$ kubectl {}", quoted.collect::<Vec<_>>().join(" "));
    print!("{}", cluster.kubectl(args)?);
    Ok(())
}

/// The cluster is about to go, and its logs with it.
fn print_evidence(cluster: &Cluster) {
    heading("Something went wrong");
    let _ = show(cluster, &["get", "pods", "--all-namespaces", "-o", "wide"]);
    let _ = show(cluster, &["get", "events", "--all-namespaces", "--field-selector=type=Warning"]);
    let _ = show(cluster, &["-n", OPERATOR, "logs", &format!("deployment/{OPERATOR}"), "--all-pods", "--tail=30"]);
}
