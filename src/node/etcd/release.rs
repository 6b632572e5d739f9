//! Whether a manifest's etcd is too old for the data on the node.
//!
//! Members of two minor versions can run together, and one that has been upgraded can go back. Once the last of them has
//! the newer one, etcd raises its cluster version, and the older can no longer start on any member's data.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::setup::Setup;
use super::{EtcdRecord, data};
use crate::manifest::Manifest;
use crate::node::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Minor(u32, u32);

impl Minor {
    pub fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.strip_prefix('v').unwrap_or(version).split(['.', '-', '_']);
        Some(Self(numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }

    /// A tag with another major version is the packager's own.
    fn of_tag(image: &str) -> Option<Self> {
        let (_, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
        Self::parse(tag).filter(|release| release.0 == 3)
    }
}

impl Display for Minor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Says so, if the manifest would start an older etcd on data that a newer one has taken over.
pub(in crate::node) fn downgrade(host: &dyn Host, record: &EtcdRecord, manifest: &Manifest) -> Option<String> {
    let setup = Setup::of(manifest, &|_| None, &|path| host.read_file(path));
    // Only the running process may have shown where the data is, or that it is etcd at all.
    let database = setup.as_ref().and_then(Setup::database).or(record.database.clone())?;
    let known = |image: &str| record.release_of(&host.image_id(image).ok()??);
    let release = match &setup {
        Some(setup) => known(&setup.image).or(Minor::of_tag(&setup.image))?,
        None => manifest.images().find_map(|(image, _)| known(image))?,
    };
    let read = |offset, length| host.etcd().read_at(&database, offset, length);
    let taken_over = Minor::parse(&data::cluster_version(&read)?)?;
    (release < taken_over).then(|| format!("etcd {release} cannot run on data that etcd {taken_over} has taken over"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_gives_the_release_only_if_it_is_etcds_own_number() {
        for (image, release) in [
            ("registry.k8s.io/etcd:3.6.4-0", Some(Minor(3, 6))),
            ("r:5000/etcd:v3.10.1@sha256:00", Some(Minor(3, 10))),
            ("etcd:3.5-debian-12", Some(Minor(3, 5))),
            ("etcd:1.2.0", None),
            ("etcd:latest", None),
            ("r:5000/etcd@sha256:3.5", None),
        ] {
            assert_eq!(Minor::of_tag(image), release, "{image}");
        }
        assert!(Minor(3, 9) < Minor(3, 10));
    }
}
