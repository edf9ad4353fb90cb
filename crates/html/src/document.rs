//! Puts a page together.

use std::io::{self, BufWriter, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderStringWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;

/// Higher levels take twice as long, for a few percent.
const LEVEL: u32 = 2;

/// The files of `page/`, one after another.
macro_rules! files {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("page/", $name))),*)
    };
}
pub(crate) use files;

/// What `unpack` in `page.js` undoes.
pub fn pack(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<String> {
    let text = EncoderStringWriter::new(&STANDARD);
    let mut out =
        BufWriter::with_capacity(1 << 16, ZlibEncoder::new(text, Compression::new(LEVEL)));
    fill(&mut out)?;
    Ok(out.into_inner()?.finish()?.into_inner())
}

/// `script` defines `build`, which gets `data`. Each block is a name and what [`pack`] gave.
pub fn write(
    out: &mut dyn Write,
    script: &str,
    data: &impl Serialize,
    blocks: &[(&str, &str)],
) -> io::Result<()> {
    let data = pack(|out| Ok(serde_json::to_writer(out, data)?))?;
    let style = files!("base.css", "views.css");
    writeln!(out, "{}<style>\n{style}</style>", files!("shell.html"))?;
    for (name, block) in [("data", data.as_str())].iter().chain(blocks) {
        writeln!(out, r#"<script type="text/plain" id="packed-{name}">{block}</script>"#)?;
    }
    let shared = files!("units.js", "elements.js", "table.js", "page.js");
    writeln!(out, "<script>\n'use strict';\n{shared}{script}start();\n</script>")
}
