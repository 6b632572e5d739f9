//! revision: snapshot the inputs, and say what each node should run.

pub mod assign;
