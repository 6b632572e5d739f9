//! The secret that keeps a public hash from confirming a guess at a Secret's value.
//!
//! Each operand namespace has one root, in a Secret, and each subject's salt follows from that and its name. So a
//! subject that is deleted and applied again has the hashes that it had, and a node that holds one subject's salt
//! learns nothing of another's.

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Formatter};

use ring::hmac;
use serde::{Deserialize, Serialize};

use super::{Input, InputKind, InputRef, Recipe};
use crate::api::{ContentHash, digest};

const SECRET: &str = "static-pod-operator-salt";
const KEY: &str = "salt";
/// With fewer bytes, the root could be guessed along with the value.
const SHORTEST_ROOT: usize = 16;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Salt(String);

impl Debug for Salt {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("Salt(…)")
    }
}

fn sign(key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)
}

impl Salt {
    /// The Secret that holds a namespace's root.
    pub fn secret() -> InputRef {
        InputRef { kind: InputKind::Secret, name: SECRET.into() }
    }

    /// The data of that Secret. One `seed` gives unrelated roots in different namespaces.
    pub fn new_root(seed: &[u8], namespace: &str) -> BTreeMap<String, Vec<u8>> {
        [(KEY.into(), digest(sign(seed, namespace.as_bytes()).as_ref()).into_bytes())].into()
    }

    /// The subject's salt. The error says what is wrong with `root`.
    pub fn of(recipe: Recipe, root: &Input) -> Result<Self, String> {
        let root = root.data.get(KEY).filter(|root| root.len() >= SHORTEST_ROOT).ok_or_else(|| {
            format!(
                "Secret {}/{SECRET} needs at least {SHORTEST_ROOT} bytes in its key {KEY:?}; delete it, and the \
                 operator makes another",
                recipe.namespace()
            )
        })?;
        Ok(Self(digest(sign(root, recipe.stem().as_bytes()).as_ref())))
    }

    /// For a forecast: like a salt that has yet to be made, it gives hashes that nothing has.
    pub fn stand_in() -> Self {
        Self(String::new())
    }

    pub(super) fn hash(salt: Option<&Self>, bytes: &[u8]) -> ContentHash {
        salt.map_or_else(|| ContentHash::of(bytes), |salt| ContentHash::of(sign(salt.0.as_bytes(), bytes).as_ref()))
    }
}
