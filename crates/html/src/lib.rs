//! A run or benchmark results as one self-contained page (see `docs/html.md`).
//!
//! The page is a fixed shell, the styles and scripts of `page/`, and data. All data is deflated and
//! in base64, so no text of a user's is ever parsed as markup.

#![forbid(unsafe_code)]

mod document;
mod kernels;
mod results;
mod run;
mod source;
mod timeline;

pub use results::write_results;
pub use run::RunPage;
pub use source::{Annotated, Instruction};
pub use timeline::Timeline;
