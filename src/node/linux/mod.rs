//! [`Disk`](super::Disk) and [`Host`](super::Host) on a real node.

mod cri;
mod disk;
mod host;
mod lock;
pub mod probes;
mod procfs;

pub use disk::LinuxDisk;
pub use host::Linux;
