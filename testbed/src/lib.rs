//! A real Kubernetes cluster on one Linux machine, without Docker or virtual machines.
//!
//! ```no_run
//! use testbed::{Cluster, Options};
//!
//! let cluster = Cluster::boot(Options::nodes(3))?;
//! cluster.kubectl(["run", "idle", "--image", testbed::BUSYBOX_IMAGE, "--", "sleep", "1h"])?;
//! cluster.stop_node("node-2")?;
//! # Ok::<(), testbed::Error>(())
//! ```
//!
//! A cluster lives in namespaces of its own and has no route out. The machine sees one folder in `TMPDIR` and a few
//! ports on 127.0.0.1, so any number of clusters can run at once.
//!
//! It differs from a production cluster in these ways:
//!
//! - Nodes cannot create cgroups. Resource limits are not enforced, and the child processes of a `hostPID` container
//!   outlive it.
//! - There is no DNS, and `kubernetes` is the only Service whose address works.
//! - A power cut loses no writes, synced or not.

mod audit;
mod balancer;
mod cluster;
mod control_plane;
mod enclosure;
mod error;
mod family;
mod files;
mod forwarder;
mod http;
mod image;
mod kubeadm;
mod kubeconfig;
pub mod kubelets;
mod lock;
mod machine;
mod network;
mod node;
mod options;
mod pki;
mod process;
pub mod provider;
mod proxy;
mod release;
mod shelf;
mod tls;
mod tools;
mod wait;

pub use audit::{AuditEntry, AuditMark};
pub use cluster::{Cluster, Knocks, OperatorProcess, Registry, Server};
pub use error::{During, Error, Result};
pub use http::HttpResponse;
pub use image::{BUSYBOX_IMAGE, ETCD_IMAGE, Image, OPERATOR_IMAGE, PAUSE_IMAGE};
pub use kubeadm::Component;
pub(crate) use options::Mode;
pub use options::Options;
pub use process::run;
pub use proxy::{Fault, FaultProxy, ProxiedRequest, Rule, RuleId};
pub use release::Release;
pub use tools::find_tool;
pub use wait::wait_for;
