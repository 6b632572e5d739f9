//! The images that a pod needs, and when the kubelet asks a registry for them.

use serde_json::{Value, json};

use super::Manifest;
use super::container::items_mut;
use super::pod::text;

/// The fields that name the image and its policy, in a container and in an image volume.
const OF_CONTAINER: [&str; 2] = ["image", "imagePullPolicy"];
const OF_VOLUME: [&str; 2] = ["reference", "pullPolicy"];

fn image_of<'a>(user: &'a Value, [image, policy]: [&str; 2]) -> (&'a str, bool) {
    let image = text(&user[image]);
    let name = image.rsplit('/').next().unwrap_or(image);
    let tag = name.split('@').next().and_then(|tagged| Some(tagged.split_once(':')?.1));
    let floats = tag == Some("latest") || !name.contains(':');
    (image, user[policy].as_str().filter(|it| !it.is_empty()).map_or(floats, |policy| policy == "Always"))
}

/// An image's name without its tag and its digest.
pub(crate) fn repository(image: &str) -> &str {
    let named = image.split('@').next().unwrap_or(image);
    // A colon before the last slash is a registry's port.
    named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(named, |(name, _)| name)
}

impl Manifest {
    /// The image of each container and image volume, and whether the kubelet asks the registry for it at every start.
    pub fn images(&self) -> impl Iterator<Item = (&str, bool)> {
        let volumes = self.list("volumes").map(|volume| &volume["image"]).filter(|source| source.is_object());
        let containers = self.containers().map(|container| image_of(container, OF_CONTAINER));
        containers.chain(volumes.map(|source| image_of(source, OF_VOLUME)))
    }

    /// The same pod, started from the node's own images. `pin` may give a container another name for its image.
    pub(crate) fn without_registry(&self, pin: impl Fn(&str) -> Option<String>) -> Self {
        let stop_asking = |user: &mut Value, fields: [&str; 2]| {
            if image_of(user, fields).1 {
                user[fields[1]] = json!("IfNotPresent");
            }
        };
        let mut pod = self.as_value().clone();
        let Some(spec) = pod.get_mut("spec") else { return pod.into() };
        for list in ["initContainers", "containers"] {
            for container in items_mut(spec, list).filter(|container| container.is_object()) {
                stop_asking(container, OF_CONTAINER);
                if let Some(image) = pin(text(&container["name"])) {
                    container["image"] = json!(image);
                }
            }
        }
        let sources = items_mut(spec, "volumes").filter_map(|volume| volume.get_mut("image"));
        sources.filter(|source| source.is_object()).for_each(|source| stop_asking(source, OF_VOLUME));
        pod.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floating_tags_are_pulled_at_every_start_until_told_otherwise() {
        let floating = [("a", true), ("r:5000/a", true), ("a:latest", true), ("a:latest@sha256:0", true)];
        for (image, always) in floating.into_iter().chain([("a:1", false), ("a@sha256:0", false)]) {
            let spec = json!({"containers": [{"image": image}], "volumes": [{"image": {"reference": image}}, {}]});
            let pod = Manifest::from(json!({"spec": spec}));
            assert_eq!(pod.images().collect::<Vec<_>>(), [(image, always); 2]);
            let local = pod.without_registry(|_| None);
            assert_eq!(local.images().collect::<Vec<_>>(), [(image, false); 2]);
            assert_eq!(local == pod, !always);
        }
    }
}
