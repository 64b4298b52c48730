//! Writes what the cluster runs as a workload, on a thread of its own.
//!
//! The file is replaced whole, so it is valid at every moment. Once its finished apps take [`PART_BYTES`], they
//! move to a numbered file beside it, which keeps the memory and the time of each write bounded.

mod app;
mod workload;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fairweave::{AppId, Resources, Time};
use parking_lot::Mutex;

use crate::wire::{Admitted, Locality, Node, Request, Submission};
use app::Task;
use workload::Workload;

const PART_BYTES: usize = 64 << 20;
const LEAST_PAUSE: Duration = Duration::from_secs(2);
/// The pause between writes is at least this many times as long as the last one took.
const PAUSE_FACTOR: u32 = 50;

/// Something that happened. Containers and requests have their numbers from the wire.
pub enum Note {
    Node(Node),
    NodeRemoved(String),
    Submitted(AppId, Submission, Admitted),
    Requested {
        app: AppId,
        request: u64,
        count: u64,
        master: bool,
        task: Task,
    },
    Counted {
        app: AppId,
        request: u64,
        count: u64,
    },
    /// With the node or the rack, if it was asked for by name.
    Granted {
        app: AppId,
        request: u64,
        container: usize,
        node: Option<String>,
        rack: Option<String>,
    },
    Adopted {
        app: AppId,
        container: usize,
        size: Resources,
        master: bool,
    },
    /// It comes twice for a container that is killed: at the order, and at the end.
    Ended(usize),
    Finished(AppId),
}

impl Note {
    pub fn requested(request: &Request) -> Self {
        let (label, strict) = (request.label.clone(), !request.relax);
        let task =
            Task { priority: !request.priority, label, strict, ..Task::of(request.size.clone()) };
        Self::Requested {
            app: request.app,
            request: request.id,
            count: request.count,
            master: request.master,
            task,
        }
    }

    pub fn granted(
        app: AppId,
        request: u64,
        container: usize,
        node: &Node,
        locality: Locality,
    ) -> Self {
        let rack = (locality == Locality::Rack).then(|| node.rack.clone());
        Self::Granted {
            app,
            request,
            container,
            node: (locality == Locality::Node).then(|| node.name.clone()),
            rack,
        }
    }
}

/// Dropping it writes the file a last time.
pub struct Recorder {
    notes: Option<Sender<(Time, Note)>>,
    thread: Option<JoinHandle<()>>,
    error: Arc<Mutex<Option<String>>>,
}

impl Recorder {
    /// Fails if the first write does.
    pub fn start(folder: PathBuf, now: Time) -> Result<Self, String> {
        let stem = folder.join(format!("workload-{}", now.as_millis()));
        let mut writer = Writer { stem, parts: 0, workload: Workload::new(now) };
        fs::create_dir_all(&folder)
            .and_then(|()| writer.write())
            .map_err(|error| writer.describe(&error))?;
        let ((sender, notes), error) = (channel(), Arc::default());
        let errors = Arc::clone(&error);
        let thread = std::thread::spawn(move || writer.run(&notes, &errors));
        Ok(Self { notes: Some(sender), thread: Some(thread), error })
    }

    pub fn note(&self, now: Time, note: Note) {
        // A fault in the recorder must not stop the scheduler.
        if self.notes.as_ref().is_some_and(|notes| notes.send((now, note)).is_err()) {
            *self.error.lock() = Some("the recorder has failed, and records nothing more".into());
        }
    }

    pub fn take_error(&self) -> Option<String> {
        self.error.lock().take()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.notes = None;
        self.thread.take().map(JoinHandle::join);
    }
}

struct Writer {
    /// The path of the files, without their ending.
    stem: PathBuf,
    parts: u32,
    workload: Workload,
}

impl Writer {
    fn run(mut self, notes: &Receiver<(Time, Note)>, errors: &Mutex<Option<String>>) {
        let mut pause = LEAST_PAUSE;
        while let Ok((now, note)) = notes.recv() {
            self.workload.take(now, note);
            let due = Instant::now() + pause;
            while let Some(left) = due.checked_duration_since(Instant::now()) {
                match notes.recv_timeout(left) {
                    Ok((now, note)) => self.workload.take(now, note),
                    Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
                }
            }
            let start = Instant::now();
            if let Err(error) = self.write() {
                *errors.lock() = Some(self.describe(&error));
            }
            pause = LEAST_PAUSE.max(start.elapsed() * PAUSE_FACTOR);
        }
    }

    /// If a part cannot be written, its apps are lost. To keep them would let a full disk fill the memory too.
    fn write(&mut self) -> io::Result<()> {
        if let Some(part) = self.workload.take_finished(PART_BYTES) {
            self.parts += 1;
            replace(&self.stem.with_extension(format!("{}.json", self.parts)), &part)?;
        }
        replace(&self.stem.with_extension("json"), &self.workload.to_json())
    }

    fn describe(&self, error: &io::Error) -> String {
        format!("the recorder cannot write {}.json: {error}", self.stem.display())
    }
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("part");
    fs::write(&draft, text)?;
    fs::rename(draft, path)
}
