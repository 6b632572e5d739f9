//! [`Disk`](super::Disk) and [`Host`](super::Host) on a real node. The command line has the disk and the probes on
//! other systems too.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod cri;
mod disk;
mod etcd;
#[cfg(target_os = "linux")]
mod host;
#[cfg(target_os = "linux")]
pub mod jail;
mod lock;
#[cfg(target_os = "linux")]
mod private;
pub mod probes;
#[cfg(target_os = "linux")]
mod procfs;
#[cfg(target_os = "linux")]
mod redirect;
mod runtime;
#[cfg(target_os = "linux")]
mod switchboard;

pub use disk::LinuxDisk;
#[cfg(target_os = "linux")]
pub use {host::Linux, switchboard::LinuxSwitchboard};
