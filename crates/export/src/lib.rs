//! A run as Perfetto, pprof, Parquet and Arrow data.

#![forbid(unsafe_code)]
