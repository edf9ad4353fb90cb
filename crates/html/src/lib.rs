//! A run or benchmark results as one self-contained page.

#![forbid(unsafe_code)]
