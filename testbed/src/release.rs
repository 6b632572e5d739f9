//! The two consecutive minor versions of Kubernetes that `scripts/setup` installs.

use std::{path::PathBuf, process::Command};

use crate::{Result, find_tool, process, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Only what kubeadm is to upgrade runs this one.
    Older,
    Newer,
}

impl Release {
    pub const BOTH: [Self; 2] = [Self::Older, Self::Newer];

    pub fn find(self, program: &str) -> Result<PathBuf> {
        match self {
            Self::Older => tools::find_older(program),
            Self::Newer => find_tool(program),
        }
    }

    /// Such as `v1.34.3`.
    pub fn version(self) -> Result<String> {
        let version = process::run(self.kubeadm()?.args(["version", "--output=short"]))?;
        // Distributions append their own suffixes, which an image's tag may not allow.
        Ok(version.trim().split(['-', '+']).next().unwrap_or_default().to_owned())
    }

    /// On the machine, for questions that need no node.
    pub fn kubeadm(self) -> Result<Command> {
        let mut command = Command::new(self.find("kubeadm")?);
        command.env_clear();
        Ok(command)
    }
}
