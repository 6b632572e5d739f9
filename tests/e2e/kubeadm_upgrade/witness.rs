//! Watching that no component starts without the administrator's changes.

use std::time::Duration;

use super::plane::{API, KEY_FLAG, Plane, QUOTA};
use crate::lab::beside;

/// Whether an API server has found a Secret that it cannot decrypt.
pub fn is_keyless(error: &str) -> bool {
    error.contains("identity transformer tried to read encrypted data") || error.contains("no matching prefix found")
}

impl Plane {
    /// Reads the Secret through every API server, and every manifest, over and over while `work` runs.
    pub fn watched(&self, work: impl FnOnce()) {
        let (mut reads, mut faults) = (0, Vec::new());
        let look = || {
            for node in self.lab.node_names() {
                match self.read_secret(&node) {
                    Ok(_) => reads += 1,
                    Err(error) if is_keyless(&error) => faults.push(format!("{node}: {error}")),
                    Err(_) => {}
                }
                for (name, flag) in [(API, KEY_FLAG), ("etcd", QUOTA)] {
                    // kubeadm writes a joining node's file in place, so it can be seen empty.
                    let text = self.lab.find(&node, &Self::path(name)).filter(|text| !text.is_empty());
                    faults.extend(text.filter(|text| !text.contains(flag)).map(|text| format!("{node}: {text}")));
                }
            }
            // Each round starts processes, and the control plane needs the processor more.
            std::thread::sleep(Duration::from_secs(1));
        };
        beside(look, work);
        assert!(reads > 0 && faults.is_empty(), "after {reads} reads: {faults:#?}");
    }
}
