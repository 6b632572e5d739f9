//! From a template or an overlay, and the objects that it names to one immutable revision, and from that to a node's pod.
//!
//! Nothing here does input or output. The controller and the nodes run the same code, so they agree on hashes.

mod assemble;
mod content;
mod deployment;
mod gatherer;
mod observed;
mod overlay;
mod recipe;
mod render;
mod salt;
mod secrets;
mod shared;
mod template;
mod volumes;

pub use assemble::{Find, assemble, assemble_live, assemble_sound_live, inputs_by_liveness, inputs_of, is_optional};
pub use content::{Content, DecodeError, Document, File, MAX_BYTES};
pub use observed::{Gap, Held, Observed};
pub use overlay::volume_name;
pub use recipe::Recipe;
pub use render::{Hashes, Rendered};
pub use salt::Salt;
pub use secrets::{files_secret, live_secret, revision_secret};
pub use template::normalize;
pub use volumes::{Input, InputRef};

pub use crate::api::InputKind;
