//! Running the node's kubeadm on copies of its files. It needs the node's libraries, and so the node's root.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use crate::node::Files;
use crate::protocol::pod::{JAIL, KUBERNETES};

pub(super) fn run(program: &str, calls: &[Vec<String>], files: &Files) -> io::Result<Files> {
    let place = |name: &str| Path::new(&format!("{JAIL}{KUBERNETES}")).join(name);
    for (name, bytes) in files {
        place(name).parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(place(name), bytes)?;
    }
    for words in calls {
        let output = Command::new(env::current_exe()?).args(["node", "jail", "--", program]).args(words).output()?;
        if !output.status.success() {
            return Err(io::Error::other(format!(
                "{} ({})",
                String::from_utf8_lossy(&output.stderr).trim(),
                output.status
            )));
        }
    }
    files.keys().map(|name| Ok((name.clone(), fs::read(place(name))?))).collect()
}

/// Becomes `program`. A process can change only its own root, so [`run`] starts this program again to get here.
pub fn enter(program: &str, words: &[String]) -> io::Result<()> {
    rustix::process::chroot(JAIL)?;
    Err(Command::new(program).args(words).current_dir("/").env_clear().exec())
}
