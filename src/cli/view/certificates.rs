//! The certificates of some sets, by node.

use serde::Serialize;

use super::table::{one_line, table};
use crate::api::{Certificate, Moment, NodeName, StaticPodSet};

#[derive(Serialize)]
pub struct Listing {
    pub items: Vec<Item>,
    /// How many more the nodes have than their sets' statuses have room for.
    pub omitted: usize,
}

#[derive(Serialize)]
pub struct Item {
    pub set: String,
    pub node: NodeName,
    #[serde(flatten)]
    pub certificate: Certificate,
}

impl Listing {
    pub fn of(sets: &[StaticPodSet]) -> Self {
        let mut listing = Self { items: Vec::new(), omitted: 0 };
        for (set, entry) in sets.iter().flat_map(|set| set.status().members().map(move |entry| (set, entry))) {
            let Some(reported) = &entry.guarding.certificates else { continue };
            let item = |it: &Certificate| Item {
                set: set.name().into(),
                node: entry.node_name.clone(),
                certificate: it.clone(),
            };
            listing.items.extend(reported.items.iter().map(item));
            listing.omitted += reported.omitted.unwrap_or(0);
        }
        listing
            .items
            .sort_by_key(|it| (it.node.clone(), it.set.clone(), it.certificate.authority, it.certificate.file.clone()));
        listing
    }

    pub fn text(&self, now: Moment) -> String {
        let row = |Item { set, node, certificate }: &Item| {
            let notes = [
                (certificate.authority, "authority"),
                (certificate.newer_on_disk, "newer on disk than in the pod"),
                (certificate.warning() <= now && now < certificate.expiry(), "expires soon"),
            ];
            let notes: Vec<&str> = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
            let expiry = certificate.expiry();
            [
                node.to_string(),
                set.clone(),
                certificate.file.clone(),
                expiry.to_string(),
                left(expiry, now),
                notes.join(", "),
            ]
        };
        let due = self.items.iter().filter(|item| item.certificate.warning() <= now);
        let mut advice: Vec<String> =
            due.map(|it| format!("! {}: {}\n", it.set, one_line(&it.certificate.advice(&it.set)))).collect();
        advice.sort();
        advice.dedup();
        advice.extend((self.omitted > 0).then(|| format!("{} that expire later are not listed\n", self.omitted)));
        let gap = if advice.is_empty() { "" } else { "\n" };
        table(["NODE", "SET", "FILE", "EXPIRES", "LEFT", "NOTE"], self.items.iter().map(row)) + gap + &advice.concat()
    }
}

fn left(expiry: Moment, now: Moment) -> String {
    match expiry.since(now).as_secs() / 60 {
        _ if expiry <= now => "expired".into(),
        minutes @ ..120 => format!("{minutes}m"),
        minutes @ ..2880 => format!("{}h", minutes / 60),
        minutes => format!("{}d", minutes / 1440),
    }
}
