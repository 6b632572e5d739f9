//! [`Disk`](super::Disk) and [`Host`](super::Host) on a real node.

mod cri;
mod disk;
mod etcd;
mod host;
pub mod jail;
mod lock;
mod private;
pub mod probes;
mod procfs;
mod redirect;
mod runtime;
mod switchboard;

pub use disk::LinuxDisk;
pub use host::Linux;
pub use switchboard::LinuxSwitchboard;
