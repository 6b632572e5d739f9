//! Where a set's files are on a node.
//!
//! ```text
//! <manifestDir>/<set>.yaml                    the static pod
//! <manifestDir>/<set>.watchdog-<token>.yaml   during a swap
//! <manifestDir>/<set>.trial-<token>.yaml      just before a swap of a control-plane component
//! <manifestDir>/<set>.stand-in-<token>.yaml   during a swap of an API server
//! <manifestDir>/<set>.check-<token>.yaml      during `upgrade-check`
//! <manifestDir>/.<one of those>.program       the operator's binary, if its image takes a pull secret
//! <manifestDir>/.<set>.last-good              during a swap, so that falling back needs no free space
//! <resourceDir>/<set>/state.json
//! <resourceDir>/<set>/.verdict                during a swap, so that saying how it ended needs none either
//! <resourceDir>/<set>/<hash>/                 pod.json, revision.json, volumes/<volume>/<path>
//! <resourceDir>/<set>/live/<volume>/          the live volumes
//! <resourceDir>/<set>/snapshots/              etcd's, from before its image changed
//! <resourceDir>/<set>/renewal/                during a renewal: old/ and new/, with certificates and their keys
//! ```

use std::path::PathBuf;

use crate::api::labels::Role;
use crate::api::{ContentHash, Token};
use crate::protocol::{Site, pod};

/// The node's directories, as some process finds them.
#[derive(Clone, Debug)]
pub struct Layout {
    pub set: String,
    pub manifests: PathBuf,
    pub resources: PathBuf,
    /// kubeadm's, which only a pod that renews certificates has.
    pub kubernetes: PathBuf,
}

impl Layout {
    /// As one of the operator's pods has them mounted.
    pub fn in_pod(set: &str) -> Self {
        Self {
            set: set.into(),
            manifests: pod::MANIFESTS.into(),
            resources: pod::RESOURCES.into(),
            kubernetes: pod::KUBERNETES.into(),
        }
    }

    /// As the node itself has them, which is how manifests and messages name them.
    pub(super) fn on_node(site: &Site) -> Self {
        let paths = &site.paths;
        Self {
            manifests: (&paths.manifest_dir).into(),
            resources: (&paths.resource_dir).into(),
            ..Self::in_pod(&site.set)
        }
    }

    /// The manifest's name, unless it was adopted under another.
    pub(super) fn file_name(&self) -> String {
        format!("{}.yaml", self.set)
    }

    pub fn manifest(&self) -> PathBuf {
        self.manifests.join(self.file_name())
    }

    pub fn home(&self) -> PathBuf {
        self.resources.join(&self.set)
    }

    pub fn state(&self) -> PathBuf {
        self.home().join("state.json")
    }

    pub fn live(&self) -> PathBuf {
        self.home().join("live")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.home().join("snapshots")
    }

    pub(super) fn renewal(&self) -> PathBuf {
        self.home().join("renewal")
    }

    pub fn directory(&self, hash: &ContentHash) -> PathBuf {
        self.home().join(hash.as_str())
    }

    pub(super) fn spare(&self) -> PathBuf {
        self.manifests.join(format!(".{}.last-good", self.set))
    }

    /// The name in the manifest of a pod that runs beside the set's for a while.
    pub(super) fn helper(&self, role: Role, token: &Token) -> String {
        format!("{}-{}-{token}", self.set, role.as_str())
    }

    /// The name of that manifest, given the one in it.
    pub(super) fn helper_file(&self, pod: &str) -> String {
        format!("{}.{}.yaml", self.set, pod.strip_prefix(&self.set).unwrap_or(pod).trim_start_matches('-'))
    }

    /// The name of the binary that the pod of such a manifest runs.
    pub(super) fn program_of(helper_file: &str) -> String {
        format!(".{helper_file}.program")
    }

    pub(super) fn reserve(&self) -> PathBuf {
        self.home().join(".verdict")
    }

    /// In the order of removal, which may stop anywhere: the watchdog outlasts the pods that it must take away, and a
    /// program the pod that runs it.
    pub(super) fn helpers_among<'a>(&self, names: &'a [String]) -> impl Iterator<Item = &'a String> {
        let mut helpers: Vec<&String> = names.iter().filter(|name| self.is_helper(name)).collect();
        helpers.sort_by_key(|name| (name.ends_with(".program"), name.contains(".watchdog-")));
        helpers.into_iter()
    }

    /// Whether a file in the manifest directory is one of the helpers of a swap, or a draft.
    fn is_helper(&self, name: &str) -> bool {
        let rest = name.trim_start_matches('.').strip_prefix(&self.set).unwrap_or_default();
        [".watchdog-", ".trial-", ".stand-in-"].iter().any(|kind| rest.starts_with(kind))
            || (name.starts_with('.') && [".yaml.new", ".last-good", ".last-good.new"].contains(&rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watchdog_is_removed_after_the_doubles_and_a_program_after_its_manifest() {
        let layout = Layout { set: "a".into(), manifests: "/".into(), resources: "/".into(), kubernetes: "/".into() };
        let order = [".a.last-good", "a.stand-in-1.yaml", "a.trial-1.yaml", "a.watchdog-1.yaml"];
        let programs = [".a.stand-in-1.yaml.program", ".a.watchdog-1.yaml.program"];
        let mut present: Vec<String> = order.iter().chain(&programs).chain(&["a.yaml"]).map(|&it| it.into()).collect();
        present.sort();
        assert_eq!(layout.helpers_among(&present).collect::<Vec<_>>(), [&order[..], &programs].concat());
    }
}
