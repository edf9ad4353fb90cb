//! The device's own records, as the agent passes them on.

use std::sync::{Mutex, MutexGuard, PoisonError};

use kernscope_analysis::bench::Refusal;
use kernscope_format::{AgentTable, Backend, Observed, Sink, WatchOutcome, WatchReply};

use crate::target::Place;
use crate::{Agent, Error};

pub trait Receiver: Default + Send {
    fn receive(&mut self, observed: &Observed);
}

impl Receiver for Vec<Observed> {
    fn receive(&mut self, observed: &Observed) {
        self.push(*observed);
    }
}

/// Tracing is on for as long as one of these lives.
pub struct Watch<R: Receiver> {
    table: &'static AgentTable,
    backend: Backend,
    /// What [`Observed::context`] is for the watched place.
    pub context: u32,
    receiver: Box<Mutex<R>>,
}

pub enum Opened<R: Receiver> {
    Watching(Watch<R>),
    /// With the reason.
    NoRecords(String),
}

impl<R: Receiver> Watch<R> {
    pub fn open(place: &Place) -> Result<Opened<R>, Error> {
        let (backend, handle) = match place {
            Place::Cuda(context) => (Backend::Cuda, context.handle()),
            Place::Hip(device) => {
                let address = device.address().map_or(usize::MAX, |address| address.0 as usize);
                (Backend::Hip, std::ptr::without_provenance_mut(address))
            }
            Place::LevelZero(device) => {
                (Backend::LevelZero, std::ptr::without_provenance_mut(device.handle))
            }
            Place::OpenCl(queue) => (Backend::OpenCl, queue.handle),
            Place::Host => return Err(Error::BadOption("the host has only host-duration".into())),
        };
        let mut watch =
            Self { table: Agent::attach()?.0, backend, context: 0, receiver: Box::default() };
        let mut reply =
            WatchReply { outcome: WatchOutcome::Refused, context: 0, message: [0; 1024] };
        // SAFETY: the handle is alive, and so is the sink until `drop` has withdrawn it.
        unsafe { (watch.table.watch)(backend, handle, watch.sink(), &mut reply) };
        watch.context = reply.context;
        let message = || String::from_utf8_lossy(&reply.message).trim_end_matches('\0').to_owned();
        match reply.outcome {
            WatchOutcome::Watching => Ok(Opened::Watching(watch)),
            WatchOutcome::NoRecords => Ok(Opened::NoRecords(message())),
            WatchOutcome::Refused => Err(Error::Unavailable(message())),
        }
    }

    fn sink(&self) -> Sink {
        extern "C" fn receive<R: Receiver>(state: usize, observed: &Observed) {
            // SAFETY: it is the address of a live watch's receiver.
            lock(unsafe { &*std::ptr::with_exposed_provenance::<Mutex<R>>(state) })
                .receive(observed);
        }
        Sink { receive: receive::<R>, state: (&raw const *self.receiver).expose_provenance() }
    }

    /// Has all finished work passed on. With OpenCL, it first waits for the context's other queues.
    pub fn drain(&self) -> Result<(), Refusal> {
        (self.table.drain)(self.backend, self.context).then_some(()).ok_or(Refusal::Lost)
    }

    /// All that has finished since the last call.
    pub fn take(&self) -> Result<R, Refusal> {
        self.drain().map(|()| std::mem::take(&mut *lock(&self.receiver)))
    }
}

impl<R: Receiver> Drop for Watch<R> {
    fn drop(&mut self) {
        (self.table.unwatch)(self.backend, self.sink());
    }
}

/// Our locks guard nothing that a panic could leave half done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
