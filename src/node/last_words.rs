//! What a failed pod said last, made fit for a status.

use super::probation::Probation;
use super::{Layout, Node, SetFiles};
use crate::protocol::Failure;
use crate::redact;

/// The exit code and last lines of the container that is most likely at fault, ready to follow a cause.
pub(super) fn of(node: &Node, files: &SetFiles, probation: &Probation) -> Option<String> {
    let (manifest, sandboxes) = (&probation.terms.manifest, probation.sandboxes(node).ok()?);
    let own = sandboxes.iter().filter(|pod| pod.token == manifest.token()).flat_map(|pod| &pod.containers);
    let (container, words) = own
        .filter(|container| probation.suspect().is_none_or(|name| name == container.name))
        .filter_map(|container| Some((container, node.host.last_words(container)?)))
        .max_by_key(|(_, words)| words.exit_code.map_or(1, |code| if code == 0 { 0 } else { 2 }))?;
    let exit = words.exit_code.map(|code| format!("; {} exited with code {code}", container.name)).unwrap_or_default();
    if words.log.trim().is_empty() {
        return Some(exit);
    }
    // Which of a revision's files are secret is known, whatever their modes.
    let home = Layout::on_node(node.site).home();
    let mounted =
        manifest.host_paths().map(|(path, _)| path).filter(|path| !std::path::Path::new(path).starts_with(&home));
    let of_host = node.host.private_files(&mounted.map(String::from).collect::<Vec<_>>());
    let Some((of_set, of_host)) = files.directories().secrets().ok().zip(of_host) else {
        return Some(format!(
            "{exit}; its log is left out, as the files that it mounts could not all be checked for keys"
        ));
    };
    let tail = redact::tail(&words.log, &[of_set, of_host].concat(), &manifest.as_value().to_string());
    Some(format!("{exit}{} of {}:\n{tail}", Failure::LOG_HEADING, container.name))
}
