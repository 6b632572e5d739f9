//! What a node remembers of the pod's manifests: whose the file was, what it should be, and the way back.

use serde::{Deserialize, Serialize};

use crate::api::ContentHash;
use crate::manifest::{Manifest, ManifestFile, Ownership};

/// It changes only through the events below, each of which keeps its parts in step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ManifestRecord {
    /// What a failed swap falls back to.
    last_good: Option<Saved>,
    /// The one before, for a pod that passed its gate and broke later.
    previous_good: Option<Saved>,
    /// The file that is treated as ours whatever its marks say, until the next swap.
    #[serde(rename = "accepted", skip_serializing_if = "Option::is_none")]
    adopted: Option<Saved>,
    #[serde(flatten)]
    other_owner: OtherOwner,
}

/// Whoever had the pod before the set did, such as kubeadm, and may write its file again. It outlasts every swap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct OtherOwner {
    /// Kept, since renaming the file would restart the pod.
    #[serde(rename = "file", skip_serializing_if = "Option::is_none")]
    file_name: Option<String>,
    /// The last manifest that it wrote, against which its next one is merged.
    #[serde(rename = "original", skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

/// A copy of a manifest, and the content that it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub hash: ContentHash,
    /// Byte for byte: restored, it gets its old UID, so a pod that was never stopped is not restarted.
    #[serde(rename = "manifest")]
    pub text: String,
}

impl Saved {
    /// `None` unless the file is as the set left it.
    pub(super) fn of(file: &ManifestFile) -> Option<Self> {
        Some(Self { hash: file.hash()?.clone(), text: file.text.clone() })
    }

    pub(super) fn manifest(&self) -> Option<Manifest> {
        Manifest::parse(self.text.as_bytes())
    }
}

impl ManifestRecord {
    pub fn last_good(&self) -> Option<&Saved> {
        self.last_good.as_ref()
    }

    pub fn previous_good(&self) -> Option<&Saved> {
        self.previous_good.as_ref()
    }

    /// The last good manifest, or `better` if that stands for it. An earlier swap may have ended since it was made.
    pub(super) fn way_back<'a>(&'a self, better: Option<&'a Saved>) -> Option<&'a Saved> {
        self.last_good().map(|good| better.filter(|better| better.hash == good.hash).unwrap_or(good))
    }

    /// What a change to the file is measured from.
    pub(super) fn baseline(&self) -> Option<&Saved> {
        self.adopted.as_ref().or(self.last_good())
    }

    /// Whether a file has been taken over since the last swap.
    pub(super) fn has_adopted(&self) -> bool {
        self.adopted.is_some()
    }

    /// The file that was taken over only to be replaced.
    pub fn adopted_edit(&self) -> Option<&Saved> {
        self.adopted.as_ref().filter(|edit| edit.hash == ContentHash::of(edit.text.as_bytes()))
    }

    /// The content that `file` holds, if it undoes an edit that was taken over only to be replaced.
    pub(super) fn undone_to(&self, file: &ManifestFile) -> Option<ContentHash> {
        let edit = self.adopted_edit();
        let before = self.previous_good().filter(|_| edit.is_some() && edit == self.last_good())?;
        file.says(&before.text).then(|| before.hash.clone())
    }

    pub(super) fn other_owners_name(&self) -> Option<&str> {
        self.other_owner.file_name.as_deref()
    }

    pub(super) fn other_owners_text(&self) -> Option<&str> {
        self.other_owner.text.as_deref()
    }

    /// Whether it would be the other owner who has taken a missing file away, and not a removal that was cut short.
    pub(super) fn expects_file(&self) -> bool {
        let is_removing = self.adopted.is_some() && self.last_good.is_none();
        self.other_owner.text.is_some() && !is_removing
    }

    /// Adds what the node knows of a file to what its marks say. A takeover outranks the seal, since one of our own
    /// files is taken over as other content when its pod must restart.
    pub(super) fn recognise(&self, mut file: ManifestFile) -> ManifestFile {
        let known = |saved: &Option<Saved>| Some(saved.as_ref().filter(|saved| file.says(&saved.text))?.hash.clone());
        let hash = known(&self.adopted).or_else(|| file.hash().cloned()).or_else(|| known(&self.last_good));
        if let Some(hash) = hash.filter(|hash| file.hash() != Some(hash)) {
            file.ownership = Ownership::Adopted(hash);
        }
        file
    }

    /// The pod's manifest has been found under this name, or with `None`, is not to be taken over after all.
    pub(super) fn found_as(&mut self, name: Option<String>) {
        self.other_owner.file_name = name;
    }

    /// The file is taken over as holding `hash`, or else as content of its own that the next swap will replace.
    pub(super) fn adopt(&mut self, file: &ManifestFile, hash: Option<ContentHash>, is_good: bool) {
        let hash = hash.unwrap_or_else(|| ContentHash::of(file.text.as_bytes()));
        let saved = Saved { hash, text: file.text.clone() };
        if file.manifest.as_ref().is_some_and(|manifest| manifest.token().is_none()) {
            self.other_owner.text = Some(file.text.clone());
        }
        if is_good {
            self.previous_good = self.last_good.replace(saved.clone());
        }
        self.adopted = Some(saved);
    }

    /// A manifest of ours has replaced the file. `way_back` may be a better way to write the last good one.
    pub(super) fn swapped(&mut self, may_fall_back: bool, way_back: Option<&Saved>) {
        (self.adopted, self.last_good) = (None, self.way_back(way_back).cloned());
        if !may_fall_back {
            (self.last_good, self.previous_good) = (None, None);
        }
    }

    /// This manifest's pod has been found healthy.
    pub(super) fn proved(&mut self, good: Saved) {
        if let Some(last) = self.last_good.take().filter(|last| last.hash != good.hash) {
            self.previous_good = Some(last);
        }
        self.last_good = Some(good);
    }

    /// The last good pod has turned out not to be.
    pub(super) fn step_back(&mut self) {
        self.last_good = self.previous_good.take();
    }

    pub(super) fn forget_previous(&mut self) {
        self.previous_good = None;
    }

    /// The pod is to go, with no way back. An adopted file must still be known as ours until it has gone.
    pub(super) fn removing(&mut self, file: Option<&ManifestFile>) {
        (self.adopted, self.last_good, self.previous_good) = (file.and_then(Saved::of), None, None);
        self.other_owner.text.take_if(|_| file.is_none());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::labels;

    const THEIRS: &str = "kind: Pod\nmetadata: {name: web}\n";

    fn file(text: &str) -> ManifestFile {
        ManifestFile::parse(text.as_bytes(), "web")
    }

    #[test]
    fn an_adopted_file_is_ours_for_as_long_as_it_is_the_way_back() {
        let (mut record, hash) = (ManifestRecord::default(), ContentHash::of(b"content"));
        assert_eq!(record.recognise(file(THEIRS)).ownership, Ownership::Unmarked);
        record.adopt(&file(THEIRS), Some(hash.clone()), true);
        let commented = format!("# a note\n{THEIRS}");
        assert_eq!(record.recognise(file(&commented)).ownership, Ownership::Adopted(hash.clone()));
        assert_eq!(record.recognise(file(&format!("{THEIRS}spec: {{}}\n"))).ownership, Ownership::Unmarked);
        record.swapped(true, None);
        assert_eq!(record.recognise(file(THEIRS)).ownership, Ownership::Adopted(hash));
        record.swapped(false, None);
        assert_eq!(record.recognise(file(THEIRS)).ownership, Ownership::Unmarked);
        assert_eq!(record.other_owners_text(), Some(THEIRS));
    }

    #[test]
    fn an_edit_can_be_undone_until_it_has_been_replaced_or_merged() {
        let (hash, edit) = (ContentHash::of(b"content"), file(&format!("{THEIRS}spec: {{}}\n")));
        for (merged, expected) in [(None, Some(hash.clone())), (Some(ContentHash::of(b"merged")), None)] {
            let mut record = ManifestRecord::default();
            record.adopt(&file(THEIRS), Some(hash.clone()), true);
            record.adopt(&edit, merged, true);
            assert_eq!(record.undone_to(&file(THEIRS)), expected);
            record.swapped(true, None);
            assert_eq!(record.undone_to(&file(THEIRS)), None);
        }
    }

    #[test]
    fn a_file_that_the_set_was_removing_is_not_missed() {
        let mut record = ManifestRecord::default();
        record.adopt(&file(THEIRS), Some(ContentHash::of(b"content")), true);
        assert!(record.expects_file());
        record.removing(Some(&record.recognise(file(THEIRS))));
        assert!(!record.expects_file());
        record.removing(None);
        assert!(!record.expects_file());
    }

    #[test]
    fn our_own_file_can_be_taken_over_whole_or_damaged_and_is_no_other_owners() {
        let hash = ContentHash::of(b"content");
        let pod = json!({"metadata": {"labels": {labels::SET: "web"}, "annotations": {labels::HASH: hash}}});
        let sealed = Manifest::from(pod).sealed(&"token".into());
        let mut record = ManifestRecord::default();
        record.proved(Saved::of(&file(&sealed)).unwrap());
        assert_eq!(record.recognise(file(&sealed)).ownership, Ownership::Sealed(hash.clone()));
        for text in [&sealed, &sealed[..sealed.len() / 2]] {
            record.adopt(&file(text), None, false);
            assert_eq!(record.recognise(file(text)).ownership, Ownership::Adopted(ContentHash::of(text.as_bytes())));
            assert_eq!(record.last_good().unwrap().hash, hash);
            assert_eq!(record.other_owners_text(), None);
        }
        assert_eq!(record.recognise(file("[other damage")).ownership, Ownership::Unmarked);
    }
}
