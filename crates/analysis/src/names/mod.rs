//! Kernels' names: demangled, made safe to print, and shortened so that they stay distinct.

mod demangle;
mod short;
mod text;

pub use demangle::plain_name;
pub use short::ShortNames;
pub use text::{printable, shortened, text};
