//! Whether anything piles up over many rollouts.

use std::{fs, io, path::Path};

use testbed::During;

use super::{
    report::{Kubelets, Report},
    rig::{Rig, node_name},
    usage::Memory,
    workload::{CORE, Set, is_rolled_out},
};
use crate::error::Result;

const ROLLOUTS: usize = 1000;
/// They roll side by side, since each mostly waits.
const SETS: usize = 10;
/// By then the history is full, and the allocator has what it needs.
const WARM: usize = 200;
/// Revision numbers gain a digit, and the allocator a few pages.
const SLACK: f64 = 1.05;

pub fn measure(report: &mut Report) -> Result<()> {
    report.section(&format!("After {ROLLOUTS} rollouts of {SETS} sets"), Kubelets::Simulated);
    let rig = Rig::boot(3)?;
    let operator = rig.operator()?;
    let create = |number: usize| Set::create(&rig.admin, &format!("set-{number}"), |_| {});
    let mut sets = (0..SETS).map(create).collect::<Result<Vec<_>>>()?;
    sets.iter().try_for_each(|set| set.settle().map(drop))?;
    let mut read_after = |rollouts: usize| -> Result<_> {
        for _ in 0..rollouts / SETS {
            sets.iter_mut().try_for_each(|set| set.edit().map(drop))?;
            sets.iter()
                .try_for_each(|set| set.until("to roll out", |seen| is_rolled_out(seen, set.revision)).map(drop))?;
        }
        let size = sets.iter().try_fold(0, |size, set| set.settle().map(|seen| size.max(seen.to_string().len())))?;
        let objects =
            rig.admin.list(&format!("{CORE}/pods"))?.len() + rig.admin.list(&format!("{CORE}/secrets"))?.len();
        let mut files = Vec::new();
        for node in (1..=3).map(node_name) {
            files.extend(sizes(&rig.kubelets.path(&node, "/")).during(format_args!("measure the files of {node}"))?);
        }
        Ok([
            ("Heap and stacks", Memory::of(operator.pid())?.allocated, "MB", SLACK),
            ("Pods and Secrets (events expire by themselves)", objects as f64, "", 1.0),
            ("A set's size", size as f64 / 1e3, "kB", SLACK),
            ("Files and directories on the nodes", files.len() as f64, "", 1.0),
            ("Their size", files.iter().sum::<u64>() as f64 / 1e3, "kB", SLACK),
        ])
    };
    let (early, late) = (read_after(WARM)?, read_after(ROLLOUTS - WARM)?);
    for ((_, before, ..), (measure, value, unit, slack)) in early.into_iter().zip(late) {
        report.row(measure, value, unit).at_most(before * slack).note(format!("{before:.1} after {WARM}"));
    }
    Ok(())
}

/// Of everything below `path`. A directory counts as empty.
fn sizes(path: &Path) -> io::Result<Vec<u64>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            found.push(0);
            found.extend(sizes(&entry.path())?);
        } else {
            found.push(entry.metadata()?.len());
        }
    }
    Ok(found)
}
