//! A worker's line to its node. A heartbeat with no news only stores the time, and one sweep a
//! second looks for the lines that have gone silent.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;
use std::{fmt, mem};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, Sleep, sleep};

use super::post::Input;
use super::shared::Link;
use crate::model::{Command, Error, Name, NodeId, Time};
use crate::node::Heartbeat;

/// The time between sweeps, and so the most by which a node outlives its timeout.
const SWEEP: Duration = Duration::from_secs(1);
/// Unread commands past which a heartbeat is refused. No node starts that many containers at once,
/// so the host is not reading them, and they would pile up for ever.
const UNREAD_COMMANDS: usize = 1 << 20;

/// The host's end of a node that has a [worker](crate::Node::worker). Clones share one line.
#[derive(Clone)]
pub struct Worker {
    pub(super) link: Arc<Link>,
    pub(super) name: Name,
    pub(super) line: Arc<Line>,
}

pub(super) struct Line {
    state: Mutex<State>,
    news: Notify,
}

struct State {
    /// `None` once the node is removed.
    node: Option<NodeId>,
    timeout: Duration,
    heard: Time,
    /// The health and acknowledgement that the node last got; `None` if it must get the next.
    reported: Option<(bool, u64)>,
    commands: Vec<(u64, Command)>,
}

impl Worker {
    /// Reports for the node. It waits only for room in the intake, and not at all if the report
    /// repeats the last. It brings back a node that was lost. It fails while over 2^20
    /// [`commands`](Self::commands) are unread.
    pub async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<(), Error> {
        if self.link.is_halted() {
            return Err(self.link.error());
        }
        let report = Some((heartbeat.unhealthy, heartbeat.acknowledged));
        let listed = heartbeat.running.as_ref().map_or(0, |running| running.len() + 1);
        let news = heartbeat.exited.len() + listed;
        {
            let mut state = self.line.state.lock();
            state.node.ok_or_else(|| self.removed())?;
            Error::within("unread commands", state.commands.len(), UNREAD_COMMANDS)?;
            state.heard = self.link.now();
            if news == 0 && state.reported == report {
                return Ok(());
            }
        }
        let weight = self.link.enter(&self.link.releases, news).await?;
        let mut state = self.line.state.lock();
        state.reported = report;
        self.link.send(Input::Heartbeat(self.line.clone(), Box::new(heartbeat), weight));
        Ok(())
    }

    /// Waits for commands, and gives each once, with the number by which to acknowledge it.
    pub async fn commands(&self) -> Result<Vec<(u64, Command)>, Error> {
        loop {
            let news = self.line.news.notified();
            let commands = self.try_commands();
            if !commands.is_empty() {
                return Ok(commands);
            }
            self.line.node().ok_or_else(|| self.removed())?;
            self.link.unless_halted(news).await?;
        }
    }

    /// The commands that have come, if any.
    pub fn try_commands(&self) -> Vec<(u64, Command)> {
        mem::take(&mut self.line.state.lock().commands)
    }

    fn removed(&self) -> Error {
        Error::UnknownNode(self.name.to_string())
    }
}

impl Line {
    pub(super) fn node(&self) -> Option<NodeId> {
        self.state.lock().node
    }
}

/// The lines of all nodes that have a worker.
#[derive(Default)]
pub(super) struct Lines {
    lines: BTreeMap<NodeId, Arc<Line>>,
    /// Runs only while there are lines.
    timer: Option<Pin<Box<Sleep>>>,
    due: bool,
}

impl Lines {
    /// Takes note of a registration. A node that is restated keeps its line.
    pub(super) fn register(&mut self, node: NodeId, timeout: Option<Duration>, now: Time) {
        let Some(timeout) = timeout else { return self.close(node) };
        let line = self.lines.entry(node).or_insert_with(|| {
            let (reported, commands) = Default::default();
            let state = State { node: Some(node), timeout, heard: now, reported, commands };
            Arc::new(Line { state: Mutex::new(state), news: Notify::new() })
        });
        let mut state = line.state.lock();
        (state.timeout, state.heard, state.reported) = (timeout, now, None);
    }

    pub(super) fn get(&self, node: NodeId) -> Option<Arc<Line>> {
        self.lines.get(&node).cloned()
    }

    pub(super) fn command(&mut self, node: NodeId, number: u64, command: Command) {
        if let Some(line) = self.lines.get(&node) {
            line.state.lock().commands.push((number, command));
            line.news.notify_waiters();
        }
    }

    pub(super) fn close(&mut self, node: NodeId) {
        if let Some(line) = self.lines.remove(&node) {
            line.state.lock().node = None;
            line.news.notify_waiters();
        }
    }

    /// Whether a sweep is due. If not, the task is woken when one is.
    pub(super) fn poll_sweep(&mut self, context: &mut Context<'_>) -> bool {
        if !self.lines.is_empty() {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(SWEEP)));
            if timer.as_mut().poll(context).is_ready() {
                timer.as_mut().reset(Instant::now() + SWEEP);
                self.due = true;
            }
        }
        self.due
    }

    /// If a sweep is due, names each node whose worker has been silent for too long.
    pub(super) fn sweep(&mut self, now: Time, mut silent: impl FnMut(NodeId)) {
        if !mem::take(&mut self.due) {
            return;
        }
        for (&node, line) in &self.lines {
            let mut state = line.state.lock();
            if state.heard + state.timeout <= now {
                state.reported = None;
                silent(node);
            }
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.name).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Ask, Config, EndCause, Engine, Node, NodeState, Wait};

    const HOUR: Duration = Duration::from_secs(3600);

    fn done<T>(call: impl Future<Output = Result<T, Error>>) -> T {
        call.wait_for(Duration::from_secs(30)).expect("the call hangs").unwrap()
    }

    fn node(timeout: Duration) -> Node {
        Node::new([("slots", 1)]).worker(timeout)
    }

    fn started() -> (Engine, Worker, crate::Grant) {
        let engine = Engine::start(crate::Setup::new(Config::default()).check_promises()).unwrap();
        done(engine.add_node("n1", node(HOUR)));
        let line = done(engine.worker("n1"));
        let grant = done(done(engine.submit("ann")).acquire(Ask::one([("slots", 1)])));
        (engine, line, grant)
    }

    fn sweep_in(engine: &Engine, time: Duration) {
        done(engine.link.call(move |post, caller| {
            post.lines.timer = Some(Box::pin(sleep(time)));
            caller.answer(&post.shared, Ok(()));
        }));
    }

    #[test]
    fn the_sweep_finds_a_silent_worker_and_the_same_heartbeat_brings_it_back() {
        let (engine, line, grant) = started();
        sweep_in(&engine, HOUR);
        done(engine.add_node("n1", node(Duration::ZERO)));
        done(line.heartbeat(Heartbeat::new()));
        sweep_in(&engine, Duration::ZERO);
        assert_eq!(done(grant.revoked()), EndCause::NodeLost);
        sweep_in(&engine, HOUR);
        done(line.heartbeat(Heartbeat::new()));
        assert_eq!(done(engine.status()).nodes[0].state, NodeState::Running);
    }

    #[test]
    fn a_worker_that_never_reads_its_commands_is_told() {
        let (_engine, line, grant) = started();
        let stop = (1, Command::Stop { container: grant.id() });
        line.line.state.lock().commands.resize(UNREAD_COMMANDS + 1, stop);
        assert!(matches!(line.heartbeat(Heartbeat::new()).wait(), Err(Error::Limit { .. })));
        line.try_commands();
        done(line.heartbeat(Heartbeat::new()));
    }
}
