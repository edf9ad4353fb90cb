//! `kernscope export`.

/// Write a run for other tools
#[derive(clap::Args)]
pub struct Arguments {}

pub fn write(_: &Arguments) -> anyhow::Result<()> {
    anyhow::bail!("`export` is not built yet")
}
