//! How a typed finding gets into JSON as a sentence. `render` has the words, as its `Display`.

use std::fmt::Display;

use serde::{Serialize, Serializer};

#[derive(Clone, Debug)]
pub struct Text<T>(pub T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        as_text(&self.0, serializer)
    }
}

/// For `serialize_with`.
pub fn as_text<S: Serializer>(finding: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(finding)
}
