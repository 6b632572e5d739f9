//! A file in the kubelet's directory, and whose it is.

use super::Manifest;
use crate::api::ContentHash;

pub struct ManifestFile {
    pub text: String,
    /// `None` if the file is not a manifest at all.
    pub manifest: Option<Manifest>,
    pub ownership: Ownership,
}

/// What a file is to one set.
#[derive(Clone, Debug, PartialEq)]
pub enum Ownership {
    /// Written for the set with this content, and it still says the same.
    Sealed(ContentHash),
    /// Taken over as holding this content. Nothing in the file says so: only its node's record does.
    Adopted(ContentHash),
    /// Written for the set with this content, and changed since. It may still mount that content's files.
    Edited(ContentHash),
    /// It bears no marks of the set: it is another owner's, or too damaged to tell.
    Unmarked,
}

impl ManifestFile {
    /// Judges the file by its own marks.
    pub fn parse(bytes: &[u8], set: &str) -> Self {
        let manifest = Manifest::parse(bytes);
        let ownership = manifest.as_ref().map_or(Ownership::Unmarked, |manifest| manifest.ownership(set));
        Self { text: super::yaml::text_of(bytes), manifest, ownership }
    }

    /// The content that it holds, if it is as the set left it.
    pub fn hash(&self) -> Option<&ContentHash> {
        match &self.ownership {
            Ownership::Sealed(hash) | Ownership::Adopted(hash) => Some(hash),
            Ownership::Edited(_) | Ownership::Unmarked => None,
        }
    }

    /// For a file that cannot be read: whether it has a line that would give something this name.
    pub(crate) fn may_name(&self, name: &str) -> bool {
        let words =
            self.text.split(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c)).filter(|it| !it.is_empty());
        words.clone().zip(words.skip(1)).any(|pair| pair == ("name", name))
    }

    /// Whether a file of `text` would be the same to the kubelet. A new comment or layout is no edit.
    pub(crate) fn says(&self, text: &str) -> bool {
        self.text == text || (self.manifest.is_some() && Manifest::parse(text.as_bytes()) == self.manifest)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::labels;
    use crate::manifest::yaml;

    #[test]
    fn a_file_is_judged_by_what_the_kubelet_reads_in_it() {
        let hash = ContentHash::of(b"content");
        let metadata = json!({"name": "web", "labels": {labels::SET: "web"}, "annotations": {labels::HASH: hash}});
        let pod = json!({"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"image": "web:1"}]}});
        let sealed = Manifest::from(pod).sealed(&"token".into());
        let as_yaml = yaml::write(Manifest::parse(sealed.as_bytes()).unwrap().as_value()).unwrap();
        for (text, expected) in [
            (sealed.clone(), Ownership::Sealed(hash.clone())),
            (format!("\u{feff}# ours\n{as_yaml}").replace('\n', "\r\n"), Ownership::Sealed(hash.clone())),
            (sealed.replace("web:1", "web:2"), Ownership::Edited(hash.clone())),
            (sealed.replace(labels::SEAL, "other"), Ownership::Edited(hash.clone())),
            (sealed.replace("\"web\"", "\"db\""), Ownership::Unmarked),
            (sealed[..sealed.len() - 5].to_owned(), Ownership::Unmarked),
            (format!("kind: Pod\n# {}\n", sealed.replace('\n', "")), Ownership::Unmarked),
            (String::new(), Ownership::Unmarked),
        ] {
            assert_eq!(ManifestFile::parse(text.as_bytes(), "web").ownership, expected, "{text}");
        }
    }
}
