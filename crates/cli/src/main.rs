//! The `kernscope` command.

mod arguments;
mod control;
mod counters;
mod demo;
mod devices;
mod diff;
mod doctor;
mod export;
mod html;
mod launch;
mod output;
mod progress;
mod render;
mod source;
mod top;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use arguments::{Action, Arguments};
use clap::Parser;
use kernscope_analysis::printable;

/// As with `env` and `timeout`, so that it is not taken for the program's own status.
const LAUNCHER_FAILED: u8 = 125;

fn main() -> ExitCode {
    let action = Arguments::parse().action;
    let failure = if matches!(action, Action::Run(_)) { LAUNCHER_FAILED } else { 1 };
    let outcome = match action {
        Action::Run(run) => launch::run(&run),
        Action::Report(report) => render::report(&report).map(|()| ExitCode::SUCCESS),
        Action::Source(source) => source::show(&source).map(|()| ExitCode::SUCCESS),
        Action::Start(start) => control::start(&start).map(|()| ExitCode::SUCCESS),
        Action::Stop(stop) => control::stop(&stop).map(|()| ExitCode::SUCCESS),
        Action::Top(top) => top::show(&top).map(|()| ExitCode::SUCCESS),
        Action::Html(html) => html::write(&html).map(|()| ExitCode::SUCCESS),
        Action::Export(export) => export::write(&export).map(|()| ExitCode::SUCCESS),
        Action::Completions { shell } => arguments::complete(shell).map(|()| ExitCode::SUCCESS),
        Action::Diff(diff) => diff::run(&diff),
        Action::Devices(devices) => devices::show(&devices).map(|()| ExitCode::SUCCESS),
        Action::Metrics(metrics) => counters::metrics::list(&metrics).map(|()| ExitCode::SUCCESS),
        Action::Doctor(doctor) => doctor::run(&doctor),
        Action::KnownKernel(known) => doctor::run_known_kernel(&known).map(|()| ExitCode::SUCCESS),
        Action::CounterHelper => counters::serve_as_helper().map(|()| ExitCode::SUCCESS),
        Action::LoadRocm { library } => {
            launch::try_loading_rocm(&library).map(|()| ExitCode::SUCCESS)
        }
        Action::Agent => launch::print_agent().map(|()| ExitCode::SUCCESS),
        Action::Demo(demo) => demo::profile(&demo),
        Action::DemoWorkload(workload) => demo::run(&workload).map(|()| ExitCode::SUCCESS),
        Action::Witness => launch::serve_as_witness().map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        _ => {
            complain(&format!("{error:#}"));
            ExitCode::from(failure)
        }
    })
}

/// A closed stderr is no reason to fail.
fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "kernscope: {}", printable(message));
}
