//! Why a file cannot be read as a recording. Each message follows the file's name.

use std::io;

use super::line::VERSION;
use crate::model::timestamp;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is empty. Check that the trace started, and that the copy finished")]
    Empty,
    #[error("was cut short within its header, so it holds nothing. Copy it again")]
    CutHeader,
    #[error(
        "is not a stallscope recording. `stallscope trace --record FILE` makes one; what \
         --output writes is a finished report"
    )]
    Foreign,
    #[error("is packed in a way that stallscope does not read. Unpack it first, with `{0}`")]
    Packed(&'static str),
    #[error(
        "has format version {version}, from stallscope {release}. This release reads up to \
         version {VERSION}: upgrade it"
    )]
    Newer { version: u64, release: String },
    #[error("is damaged near byte {offset}: {reason}. {}", remedy(*.sound_unix_ns))]
    Damaged { offset: u64, reason: String, sound_unix_ns: Option<u64> },
}

fn remedy(sound_unix_ns: Option<u64>) -> String {
    let part = |unix_ns| format!(", or read the part before with --to {}", timestamp(unix_ns));
    format!("Copy it again{}", sound_unix_ns.map(part).unwrap_or_default())
}
