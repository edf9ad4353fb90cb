//! Lines of JSON between the launcher, its helper and the devices' stations.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A driver that starts cold on many GPUs takes tens of seconds.
const ANSWER_LIMIT: Duration = Duration::from_secs(120);
const HANG_UP_LIMIT: Duration = Duration::from_secs(10);

pub struct Link {
    stream: BufReader<UnixStream>,
    line: Vec<u8>,
}

pub enum Heard<T> {
    Message(T),
    Nothing,
    HungUp,
}

impl From<UnixStream> for Link {
    fn from(stream: UnixStream) -> Self {
        Self { stream: BufReader::new(stream), line: Vec::new() }
    }
}

impl Link {
    pub fn send(&mut self, message: &(impl Serialize + ?Sized)) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        let sent = self.stream.get_mut().write_all(line.as_bytes());
        // Not an `io::Error`, since a broken pipe would pass for a closed stdout.
        sent.map_err(|error| anyhow!("the sampler has gone: {error}"))
    }

    /// Sends what [`Self::answer`] takes. Nobody is left to tell if that fails.
    pub fn reply<T: Serialize>(&mut self, outcome: &Result<T>) {
        let _ = self.send(&outcome.as_ref().map_err(|error| format!("{error:#}")));
    }

    /// Waits without end if there is no `limit`, and not at all if it is zero.
    pub fn listen<T: DeserializeOwned>(&mut self, limit: Option<Duration>) -> Heard<T> {
        let stream = self.stream.get_ref();
        let _ = stream.set_nonblocking(limit == Some(Duration::ZERO));
        let _ = stream.set_read_timeout(limit.filter(|limit| !limit.is_zero()));
        match self.stream.read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Heard::Nothing,
            _ => serde_json::from_slice(&std::mem::take(&mut self.line))
                .map_or(Heard::HungUp, Heard::Message),
        }
    }

    /// `None` if the other side hangs up instead.
    pub fn answer_if_any<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        match self.listen::<Result<T, String>>(Some(ANSWER_LIMIT)) {
            Heard::Message(outcome) => outcome.map(Some).map_err(anyhow::Error::msg),
            Heard::Nothing => Err(anyhow!("the driver has not answered in two minutes")),
            Heard::HungUp => Ok(None),
        }
    }

    pub fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.answer_if_any()?.context("the process that reads them crashed; try `kernscope doctor`")
    }

    pub fn hang_up(&mut self) {
        let _ = self.stream.get_ref().shutdown(Shutdown::Write);
    }

    pub fn wait_for_hang_up(&mut self) {
        self.listen::<()>(Some(HANG_UP_LIMIT));
    }
}
