//! What the commands print. Nothing here does input or output: data goes in, and text or a document comes out.

pub mod certificates;
pub mod changes;
pub mod deployment;
pub mod history;
mod lines;
pub mod machines;
mod problems;
pub mod rendering;
pub mod set;
pub mod status;
mod table;

pub(super) use self::table::{one_line, table};
