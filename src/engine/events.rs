//! The handle through which a host reads a stream of events.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{fmt, io, mem, thread};

use crossbeam::channel::{Receiver, bounded};

use super::guards::EngineGuard;
use super::stream::Stream;
use super::wait::Wait;
use crate::model::{Error, Event};

/// Events that a channel holds: one pass's worth. The rest stay in the stream, and count as unread.
const CHANNEL: usize = 1024;

/// The events of one app or of many, each app's in order. Clones read from the same stream.
///
/// Events that concern a [`Grant`](crate::Grant) go to the grant instead.
#[derive(Clone)]
pub struct Events {
    engine: Arc<EngineGuard>,
    stream: Arc<Stream>,
}

impl Events {
    pub(super) fn new(engine: Arc<EngineGuard>, stream: Arc<Stream>) -> Self {
        Self { engine, stream }
    }

    pub(super) fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    /// Waits for the next event. An app's own stream fails with [`Error::UnknownApp`] after its
    /// last. Events that came before the engine stopped can still be read. A router's shared stream
    /// goes on while any sub-cluster runs.
    pub async fn next(&self) -> Result<Event, Error> {
        self.stream.wait(&self.engine.shared().halt, VecDeque::pop_front).await
    }

    /// The next event, if one has come.
    pub fn try_next(&self) -> Option<Event> {
        self.stream.read(VecDeque::pop_front).ok().flatten()
    }

    /// As [`next`](Self::next), but appends all that have come. An empty `batch` costs no copy.
    pub async fn next_batch(&self, batch: &mut Vec<Event>) -> Result<(), Error> {
        self.stream
            .wait(&self.engine.shared().halt, |unread| {
                unread.front()?;
                if batch.is_empty() {
                    *batch = mem::replace(unread, mem::take(batch).into()).into();
                } else {
                    batch.extend(unread.drain(..));
                }
                Some(())
            })
            .await
    }

    /// Has a thread move the events into a bounded channel, so that a blocking host can
    /// [`select!`](crossbeam::channel::select) over it and channels of its own.
    ///
    /// The channel disconnects where [`next`](Self::next) would fail, and does not keep the engine
    /// running. Dropping it discards the events that it holds.
    pub fn into_channel(self) -> io::Result<Receiver<Event>> {
        let (sender, receiver) = bounded(CHANNEL);
        let (halt, stream) = (self.engine.shared().halt.clone(), self.stream);
        thread::Builder::new().name("fw-events".into()).spawn(move || {
            while let Ok(event) = stream.wait(&halt, VecDeque::pop_front).wait()
                && sender.send(event).is_ok()
            {}
        })?;
        Ok(receiver)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("unread", &self.stream.unread()).finish_non_exhaustive()
    }
}
