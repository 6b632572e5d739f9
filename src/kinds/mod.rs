//! The kinds that the operator serves. None imports another.

pub mod static_pod_set;
