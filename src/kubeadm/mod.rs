//! What kubeadm writes, and how to have it write a set's changes too.
//!
//! kubeadm makes each manifest from scratch, out of the configuration that it keeps in the cluster. So a set's flags,
//! variables and mounts go into that configuration, beside a [`Receipt`] that says which entries they are. The receipt
//! is a variable too, and so reaches the manifest, from which a node can tell what kubeadm would have written alone.
//! Nothing here does input or output.

mod component;
mod config;
mod follow;
mod receipt;
mod settings;
mod stock;

pub use component::{Component, PROBES};
pub use config::{CONFIG_KEY, CONFIG_MAP, Config, ConfigError, NAMESPACE, Stay};
pub use follow::{UNSET, follow, has_only_rejoined, newcomers_origin, supersede, without_per_node_parts};
pub use receipt::{NODE_IP, NODE_NAME, Receipt, spell_out};
pub use settings::{HostMount, Settings};
