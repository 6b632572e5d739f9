//! What is wrong with a field, and where.

/// A field that cannot be used as written.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    /// `problem` starts with a place in the patch, and a colon.
    pub(crate) fn in_patch(index: usize, problem: &str) -> Self {
        Self::in_patch_at(&format!("spec.overrides[{index}].patch"), problem)
    }

    pub(crate) fn in_patch_at(field: &str, problem: &str) -> Self {
        let (place, problem) = problem.split_once(": ").unwrap_or(("", problem));
        Self::new(format!("{field}{place}"), problem)
    }

    pub(crate) fn within(mut self, parent: &str) -> Self {
        self.field.insert_str(0, parent);
        self
    }
}
