//! A run as Perfetto, pprof, Parquet and Arrow data (see `docs/export.md`).
//!
//! Each is written as the run is read, so memory does not grow with its length.

#![forbid(unsafe_code)]

pub mod parquet;
pub mod perfetto;
pub mod pprof;
mod protobuf;
pub mod tables;

/// What JSON calls a variant.
fn word(variant: impl serde::Serialize) -> String {
    let value = serde_json::to_value(variant).ok();
    value.as_ref().and_then(|it| it.as_str()).unwrap_or_default().into()
}

/// A path of ranges as one text, if it has any.
fn joined(names: Vec<String>) -> Option<String> {
    (!names.is_empty()).then(|| names.join("/"))
}
