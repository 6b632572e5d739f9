//! Saying each problem once, however many conditions and nodes have it.

use crate::api::NodeName;
use crate::text;

/// One thing that is wrong, with the log lines that follow it.
struct Entry<'a> {
    /// The place of the message that it is in.
    message: usize,
    nodes: Vec<&'a str>,
    words: String,
}

/// Each message keeps its place, without what another has said.
pub(super) fn once(messages: &[String], nodes: &[&NodeName]) -> Vec<String> {
    let mut entries: Vec<Entry> = Vec::new();
    for (message, lines) in messages.iter().map(|message| message.lines()).enumerate() {
        for line in lines {
            let own = line.split_once(": ").filter(|(name, _)| nodes.iter().any(|node| node.as_str() == *name));
            match (own, entries.last_mut().filter(|last| last.message == message)) {
                (Some((node, words)), _) => entries.push(Entry { message, nodes: vec![node], words: words.into() }),
                (None, Some(last)) => last.words = format!("{}\n{line}", last.words),
                (None, None) => entries.push(Entry { message, nodes: Vec::new(), words: line.into() }),
            }
        }
    }
    // Of two that say the same, the one with more to add stays, or else the first.
    let is_covered = |(place, entry): (usize, &Entry)| {
        entries.iter().enumerate().any(|(other_place, other)| {
            other.nodes == entry.nodes
                && other.words.contains(&entry.words)
                && (other.words != entry.words || other_place < place)
        })
    };
    let mut merged: Vec<Entry> = Vec::new();
    for (_, entry) in entries.iter().enumerate().filter(|pair| !is_covered(*pair)) {
        match merged.iter_mut().find(|same| same.words == entry.words && !same.nodes.is_empty()) {
            Some(same) => same.nodes.extend(&entry.nodes),
            None => {
                merged.push(Entry { message: entry.message, nodes: entry.nodes.clone(), words: entry.words.clone() })
            }
        }
    }
    let line = |entry: &Entry| match &entry.nodes[..] {
        [] => entry.words.clone(),
        nodes => format!("{}: {}", text::list(nodes, ", ", usize::MAX), entry.words),
    };
    merged
        .chunk_by(|a, b| a.message == b.message)
        .map(|entries| text::list(entries.iter().map(line), "\n", usize::MAX))
        .collect()
}

/// A node's activity, without the reason for its next try if one of the problems gives that.
pub(super) fn without_repeat<'a>(activity: &'a str, problems: &[String]) -> &'a str {
    match activity.split_once(": ") {
        Some((doing, why)) if problems.iter().any(|problem| problem.contains(why.trim_end_matches("..."))) => doing,
        _ => activity,
    }
}
