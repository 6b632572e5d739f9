//! Identifiers, each with a type of its own so that one cannot stand in for another.

use std::fmt::{self, Display, Formatter, Write};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The text, as it is stored.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_type! {
    /// The name of a Node.
    NodeName
}
text_type! {
    /// The UID of an API object.
    Uid
}
text_type! {
    /// Identifies content.
    ContentHash
}
text_type! {
    /// Minted by a node when it stages; a commit must quote it.
    Token
}

impl Token {
    pub(crate) const LENGTH: usize = 10;
}

impl ContentHash {
    const LENGTH: usize = 16;

    /// The start of the bytes' SHA-256.
    ///
    /// ```
    /// use static_pod_operator::api::ContentHash;
    ///
    /// let hash = ContentHash::of(b"abc");
    /// assert_eq!(hash.as_str(), "ba7816bf8f01cfea");
    /// assert_eq!(ContentHash::parse(hash.as_str()), Some(hash));
    /// assert_eq!(ContentHash::parse("../etc"), None);
    /// ```
    pub fn of(bytes: &[u8]) -> Self {
        digest(bytes)[..Self::LENGTH].into()
    }

    /// Accepts only what [`ContentHash::of`] can return, which is always safe as a file name.
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == Self::LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| text.into())
    }
}

/// The number of a revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Revision(pub i32);

impl Revision {
    /// The number that follows `previous`. The first is 1.
    ///
    /// ```
    /// use static_pod_operator::api::Revision;
    ///
    /// assert_eq!(Revision::after(None), Revision(1));
    /// assert_eq!(Revision::after(Some(Revision(7))), Revision(8));
    /// ```
    pub fn after(previous: Option<Self>) -> Self {
        Self(previous.map_or(1, |previous| previous.0.saturating_add(1)))
    }
}

impl Display for Revision {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    let sum = ring::digest::digest(&ring::digest::SHA256, bytes);
    sum.as_ref().iter().fold(String::with_capacity(64), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// Whether Kubernetes allows this as a label's value.
pub(crate) fn is_label_value(value: &str) -> bool {
    value.len() <= 63
        && value.trim_matches(['-', '_', '.']) == value
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Whether Kubernetes allows this as a label's key.
pub(super) fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// Whether this can name a namespace, a container or a volume.
pub(crate) fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_dns_subdomain(name)
}

/// Whether this can name a node, a ConfigMap or a Secret.
pub(crate) fn is_dns_subdomain(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_part)
}
