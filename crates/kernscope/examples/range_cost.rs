//! range_cost COUNT: the time of a push and a pop, in ns.

use std::time::Instant;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let count: usize = std::env::args().nth(1).ok_or("usage: range_cost COUNT")?.parse()?;
    let names = ["gather", "flux::compute_face", "update", "halo pack"];
    kernscope::mark("loaded");
    let start = Instant::now();
    names.iter().cycle().take(count).for_each(|name| drop(kernscope::Range::new(name)));
    println!("each {:.2}", start.elapsed().as_nanos() as f64 / count as f64);
    Ok(())
}
