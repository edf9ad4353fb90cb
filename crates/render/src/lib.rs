//! Tables for terminals, Markdown and CSV, in which users' text stays text.

#![forbid(unsafe_code)]

pub mod bench;
pub mod csv;
mod page;
pub mod report;

pub use page::{Column, Page, figure, words};
