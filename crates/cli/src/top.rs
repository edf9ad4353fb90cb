//! `kernscope top`: the latest seconds of a run, as it grows.

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kernscope_analysis::units::{count, counted, duration, moment, percent};
use kernscope_analysis::{Bound, Report, Selection, printable};
use kernscope_format::{Coverage, Identity, Nanos, NoticeKind, Run, Time};
use kernscope_render::report::time;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{LineGauge, Paragraph, Row, Table, Wrap};
use ratatui::{DefaultTerminal, Frame, symbols};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::control;
use crate::launch::is_at_work;

const REFRESH: Duration = Duration::from_millis(500);
const SPANS: std::ops::RangeInclusive<Nanos> =
    Nanos::from_millis(250)..=Nanos::from_millis(300_000);
const FIGURES: [(&str, u16); 5] =
    [("calls/s", 11), ("of time", 8), ("share", 7), ("median", 8), ("p99", 8)];
const MOST_ROWS: usize = 200;

/// Show busy time and the top kernels of a program that is running
#[derive(clap::Args)]
pub struct Arguments {
    /// A directory that `kernscope run` writes to
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// How far back to look
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = crate::arguments::length)]
    last: Nanos,
}

struct View {
    report: Report,
    /// What the figures cover.
    span: Nanos,
    until: Time,
    /// Absent once the program has ended.
    coverage: Option<Coverage>,
}

pub fn show(arguments: &Arguments) -> Result<()> {
    Run::open_latest(&arguments.directory, 1)?;
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "`top` needs a terminal; `kernscope report` reads a running program too"
    );
    let mut terminal = ManuallyDrop::new(ratatui::try_init()?);
    let outcome = follow(&mut terminal, arguments);
    // Dropping it, and the plain `restore`, print their errors, and so panic if the terminal has gone.
    let _ = terminal.show_cursor();
    let _ = ratatui::try_restore();
    outcome
}

fn follow(terminal: &mut DefaultTerminal, arguments: &Arguments) -> Result<()> {
    let (mut last, mut complaint) = (arguments.last, String::new());
    loop {
        last = last.clamp(*SPANS.start(), *SPANS.end());
        let figures: u16 = FIGURES.iter().map(|(_, width)| width + 1).sum();
        let (began, name_width) =
            (Instant::now(), terminal.size()?.width.saturating_sub(figures).max(20));
        let view =
            View::read(&Run::open_latest(&arguments.directory, 2)?, last, name_width.into())?;
        terminal.draw(|frame| view.draw(frame, &complaint))?;
        // A large job must not cost a whole core.
        if has_hung_up(REFRESH.max(4 * began.elapsed()))? {
            return Ok(());
        }
        while event::poll(Duration::ZERO)? {
            let Event::Key(key) = event::read()? else { continue };
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                KeyCode::Char('+' | '=') => last += last,
                KeyCode::Char('-') => last = Nanos(last.0 / 2),
                KeyCode::Char('s') => {
                    let until = if view.coverage == Some(Coverage::Off) { u64::MAX } else { 0 };
                    let given = control::give(&arguments.directory, |_| until);
                    complaint = given.err().map_or(String::new(), |error| format!("{error:#}"));
                }
                _ => {}
            }
        }
    }
}

/// Waits for a key. Crossterm's own wait spins for ever on a terminal that has gone.
fn has_hung_up(patience: Duration) -> Result<bool> {
    let keyboard = io::stdin();
    let mut wanted = [PollFd::new(&keyboard, PollFlags::IN)];
    match poll(&mut wanted, Some(&patience.try_into()?)) {
        Err(Errno::INTR) => Ok(false),
        outcome => {
            Ok(outcome.map(|_| wanted[0].revents().intersects(PollFlags::HUP | PollFlags::ERR))?)
        }
    }
}

impl View {
    fn read(run: &Run, last: Nanos, name_width: usize) -> Result<Self> {
        let here = Identity::of_this_process();
        let running = || run.processes.iter().filter(|it| is_at_work(it, &here));
        let checkpoints = || running().filter(|it| it.is_agent()).filter_map(|it| it.checkpoint);
        let bounds = run.work_bounds().unwrap_or_default();
        let until = checkpoints().map(|it| it.good_until).max().unwrap_or(bounds.1).max(Time(1));
        let from = Time(until.0.saturating_sub(last.0))
            .max(Some(bounds.0).filter(|&it| it < until).unwrap_or_default());
        let selection = Selection {
            from: Some(Bound::SinceStart(from)),
            to: Some(Bound::SinceStart(until)),
            top: MOST_ROWS,
            gaps: 0,
            name_width,
            has_details: false,
            tree: None,
            ..Selection::default()
        };
        let coverage = running().next().map(|_| {
            checkpoints()
                .map(|it| it.coverage)
                .min_by_key(|&it| it == Coverage::Off)
                .unwrap_or(Coverage::Whole)
        });
        Ok(Self {
            report: Report::new(run, &selection, &here)?,
            span: until - from,
            until,
            coverage,
        })
    }

    fn draw(&self, frame: &mut Frame, complaint: &str) {
        let Self { report, span, .. } = self;
        let faults = report
            .notices
            .iter()
            .filter(|it| it.kind.means_incomplete() && it.kind != NoticeKind::StillRunning);
        let mut remarks: Vec<_> = faults.map(|it| it.message.as_str()).chain([complaint]).collect();
        remarks.retain(|remark| !remark.is_empty());
        let heights = [2, report.devices.len() + 1].map(|lines| Constraint::Length(lines as u16));
        let below = [
            Constraint::Fill(1),
            Constraint::Length(2 * remarks.len().min(3) as u16),
            Constraint::Length(1),
        ];
        let [title, devices, kernels, notices, keys] =
            Layout::vertical(heights.into_iter().chain(below)).areas(frame.area());

        let state = match self.coverage {
            None => "Ended",
            Some(Coverage::Off) => "Not recording",
            Some(Coverage::Whole) => "Recording",
            Some(_) => "Sampling, so figures are estimates",
        };
        let (processes, at) =
            (counted(report.processes.len() as u64, "process"), moment(self.until));
        let about = format!(": {processes}, the {} up to {at}", duration(*span));
        frame.render_widget(Line::from_iter([state.bold(), about.into()]), title);

        // Outside the windows, nothing is known.
        let known = report.windows.map_or(*span, |it| it.recorded_ns + it.estimated_ns).min(*span);
        let of_time = |time: Nanos| time.share_of(known).unwrap_or(0.0);
        for (device, line) in report.devices.iter().zip(devices.rows()) {
            let busy = of_time(device.busy_ns).min(1.0);
            let label = format!(
                "{} {} on {}: {:>6} busy",
                device.index,
                device.name,
                device.host,
                percent(busy)
            );
            let gauge = LineGauge::default()
                .ratio(busy)
                .label(printable(&label).into_owned())
                .filled_symbol(symbols::line::THICK_HORIZONTAL)
                .unfilled_symbol(symbols::line::THICK_HORIZONTAL);
            frame.render_widget(
                gauge
                    .filled_style(ratatui::style::Color::Green)
                    .unfilled_style(ratatui::style::Color::DarkGray),
                line,
            );
        }

        let cells = |name: &str, figures: [String; 5]| {
            let figures = figures.map(|figure| Line::from(figure).right_aligned());
            Row::new([Line::from(printable(name).into_owned())].into_iter().chain(figures))
        };
        let rows = report.kernels.iter().map(|row| {
            let rate = count((row.calls as f64 * 1e9 / known.0.max(1) as f64).round() as u64);
            let figures = [
                Some(rate),
                Some(percent(of_time(row.total_ns))),
                row.share.map(percent),
                time(row.median_ns),
                time(row.p99_ns),
            ];
            cells(&row.name, figures.map(|figure| figure.unwrap_or("-".into())))
        });
        let widths = [Constraint::Fill(1)]
            .into_iter()
            .chain(FIGURES.map(|(_, width)| Constraint::Length(width)));
        frame.render_widget(
            Table::new(rows, widths)
                .header(cells("kernel", FIGURES.map(|(title, _)| title.into())).bold()),
            kernels,
        );
        frame.render_widget(
            Paragraph::new(printable(&remarks.join(" ")).into_owned())
                .wrap(Wrap { trim: true })
                .yellow(),
            notices,
        );
        frame.render_widget(
            "q quit   s start or stop recording   + - look back further or less".dim(),
            keys,
        );
    }
}
