//! [`Disk`](super::Disk) and [`Host`](super::Host) on a real node.

mod cri;
mod disk;
mod host;
#[allow(dead_code)]
mod private;
pub mod probes;
mod procfs;
#[allow(dead_code)]
mod runtime;

pub use disk::LinuxDisk;
pub use host::Linux;
