//! Rolls static pods out as numbered revisions, node by node, behind health gates.
//!
//! The library's interface is [`api`]: the resource types, for programs that write or read them.
//!
//! ```
//! use static_pod_operator::api::StaticPodSet;
//!
//! let set: StaticPodSet = serde_json::from_value(serde_json::json!({
//!     "metadata": {"name": "etcd"},
//!     "spec": {"template": {"spec": {"containers": [{"name": "etcd", "image": "etcd:3.6"}]}}},
//! }))?;
//! assert_eq!(set.operand_namespace(), "kube-system");
//! // Of three members, one may be down at a time.
//! assert_eq!(set.spec.rollout.floor(3), 2);
//! # Ok::<(), serde_json::Error>(())
//! ```

#![deny(missing_docs)]

pub mod api;

// Public only so that the binary and the tests can reach them. `docs/internals/architecture.md` describes them.
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod common;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod kinds;
#[doc(hidden)]
pub mod kubeadm;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod node;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod redact;
#[doc(hidden)]
pub mod revision;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod text;
