//! Whether one manifest would take another's pod back to an older release. etcd and the API server may have written
//! data by then that the older one cannot read.

use std::fmt::{self, Display, Formatter};

use semver::{Prerelease, Version};

use super::Manifest;

const KUBEADM_COMPONENTS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

#[derive(Debug, PartialEq, Eq)]
pub struct Downgrade {
    pub from: String,
    pub to: String,
}

impl Display for Downgrade {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "a downgrade from {} to {}", self.from, self.to)
    }
}

/// `None` for an image whose tag is no version, or that has only a digest.
fn version(image: &str) -> Option<Version> {
    let (_, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    // A tag cannot have a plus sign, so kubeadm writes an underscore.
    let mut version: Version = tag.strip_prefix('v').unwrap_or(tag).replacen('_', "+", 1).parse().ok()?;
    // Any other suffix, such as `-0` or `-fips`, names a build of that release.
    if !["alpha", "beta", "rc"].iter().any(|stage| version.pre.starts_with(stage)) {
        version.pre = Prerelease::EMPTY;
    }
    Some(version)
}

/// What one image is to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kinship {
    Older,
    NotOlder,
    /// It has another major version, as a scheduler with plugins does.
    OtherProgram,
    /// A tag does not say.
    Unknown,
}

pub(crate) fn kinship(image: &str, to: &str) -> Kinship {
    match version(image).zip(version(to)) {
        None => Kinship::Unknown,
        Some((a, b)) if a.major != b.major => Kinship::OtherProgram,
        Some((a, b)) if a.cmp_precedence(&b).is_lt() => Kinship::Older,
        Some(_) => Kinship::NotOlder,
    }
}

impl Manifest {
    /// kubeadm leaves no signature, but it needs these labels to find its pods.
    pub(crate) fn is_kubeadms(&self) -> bool {
        let labels = &self.as_value()["metadata"]["labels"];
        self.token().is_none()
            && labels["tier"] == "control-plane"
            && KUBEADM_COMPONENTS.iter().any(|component| labels["component"] == *component)
    }

    /// Each container's name and image.
    fn named_images(&self) -> impl Iterator<Item = (&str, &str)> {
        self.list("containers").filter_map(|found| found["name"].as_str().zip(found["image"].as_str()))
    }

    /// The first container that `next` has in an older version. A mirror may have another name for the same image,
    /// so only the tags count.
    pub fn downgrade_to(&self, next: &Self) -> Option<Downgrade> {
        let is_alone = |pod: &Self| pod.named_images().count() == 1;
        self.named_images().find_map(|(name, from)| {
            let (_, to) =
                next.named_images().find(|(other, _)| *other == name || (is_alone(self) && is_alone(next)))?;
            (kinship(to, from) == Kinship::Older).then(|| Downgrade { from: from.into(), to: to.into() })
        })
    }

    /// As [`Manifest::downgrade_to`], if kubeadm wrote this manifest. The operator never makes such a downgrade.
    pub fn upgrade_undone_by(&self, next: &Self) -> Option<Downgrade> {
        self.is_kubeadms().then(|| self.downgrade_to(next))?
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(containers: &[(&str, &str)]) -> Manifest {
        let containers: Vec<_> = containers.iter().map(|(name, image)| json!({"name": name, "image": image})).collect();
        let labels = json!({"tier": "control-plane", "component": "etcd"});
        json!({"metadata": {"labels": labels, "annotations": {}}, "spec": {"containers": containers}}).into()
    }

    #[test]
    fn versions_are_compared_as_kubernetes_and_etcd_tag_them() {
        for (from, to, is_downgrade) in [
            ("k8s/api:v1.34.3", "k8s/api:v1.33.4", true),
            ("k8s/api:v1.33.4", "k8s/api:v1.34.3", false),
            ("k8s/api:v1.34.10", "k8s/api:v1.34.9", true),
            ("k8s/api:v1.34.0", "k8s/api:v1.34.0-rc.1", true),
            ("k8s/api:v1.34.3_corp.1", "k8s/api:v1.33.4_corp.2", true),
            ("k8s/api:v1.34.3_corp.1", "k8s/api:v1.34.3", false),
            ("k8s/etcd:3.6.4-0", "mirror:5000/etcd:v3.5.21@sha256:00", true),
            ("k8s/etcd:3.6.4-0", "k8s/etcd:3.6.4-0", false),
            ("k8s/etcd:3.6.4-0", "mirror:5000/etcd", false),
            ("k8s/etcd:3.6.4-0", "k8s/etcd@sha256:00", false),
            ("k8s/api:v1.34.3", "k8s/api:v1.34.3-fips", false),
            ("k8s/api:v1.34.3", "k8s/api:v1.33.4-fips", true),
            ("k8s/scheduler:v1.34.3", "plugins/scheduler:v0.34.1", false),
            ("k8s/etcd:latest", "k8s/etcd:3.5.21-0", false),
        ] {
            let found = pod(&[("a", from)]).upgrade_undone_by(&pod(&[("a", to)]));
            assert_eq!(found, is_downgrade.then(|| Downgrade { from: from.into(), to: to.into() }), "{from} {to}");
        }
    }

    #[test]
    fn containers_pair_by_name_and_only_kubeadms_file_is_protected() {
        let new = pod(&[("etcd", "etcd:3.6.4")]);
        assert!(new.upgrade_undone_by(&pod(&[("proxy", "proxy:1.0.0"), ("etcd", "etcd:3.6.4")])).is_none());
        assert!(new.upgrade_undone_by(&pod(&[("proxy", "proxy:9.0.0"), ("etcd", "etcd:3.5.0")])).is_some());
        let old = pod(&[("renamed", "etcd:3.5.0")]);
        assert!(new.upgrade_undone_by(&old).is_some());

        let ours = Manifest::parse(new.sealed(&"token".into()).as_bytes()).unwrap();
        assert!(ours.upgrade_undone_by(&old).is_none() && ours.downgrade_to(&old).is_some());
    }
}
