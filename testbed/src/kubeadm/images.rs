//! The images that whole kubeadm commands expect on a node.

use super::{Component, component::REPOSITORY};
use crate::{Image, Result, process, release::Release};

/// Such as `3.5.16-0`. kubeadm reads the version in it, to choose flags and to refuse a downgrade.
pub fn etcd_tag() -> Result<String> {
    let report = process::run(std::process::Command::new(Release::Older.find("etcd")?).arg("--version"))?;
    let version = report.lines().next().and_then(|line| line.split_whitespace().last());
    Ok(format!("{}-0", version.unwrap_or_default()))
}

/// What a release adds to those before it. Both run the same etcd.
pub fn of_release(release: Release) -> Result<Vec<Image>> {
    let version = release.version()?;
    let mut images = Vec::new();
    for component in [Component::ApiServer, Component::ControllerManager, Component::Scheduler] {
        images.push(Image::new(&component.image_name(&version)).program(&release.find(component.name())?)?);
    }
    if release == Release::Older {
        images.push(Component::Etcd.image(&etcd_tag()?)?.program(&release.find("etcd")?)?);
    }

    // No sandbox uses kubeadm's pause image, but an upgrade runs it as a Job, which has to end.
    let list = ["config", "images", "list", "--kubernetes-version", &version, "--image-repository", REPOSITORY];
    for name in process::run(release.kubeadm()?.args(list))?.lines().filter(|name| name.contains("/pause:")) {
        images.push(Image::busybox()?.tag(name).entrypoint(&["/bin/true"]));
    }
    Ok(images)
}
