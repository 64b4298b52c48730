//! A progress bar on stderr, shown only on a terminal and once a replay has taken a while.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::model::Time;
use crate::sim::{Happening, Observer};

const QUIET: Duration = Duration::from_millis(500);

/// Counts the apps that are over, in any number of replays at once.
pub(super) struct Progress {
    bar: ProgressBar,
    began: Instant,
    over: AtomicU64,
}

impl Progress {
    pub(super) fn new(apps: usize) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} apps, {eta} left");
        let bar = ProgressBar::new(apps as u64).with_style(style.expect("the template is valid"));
        Self { bar, began: Instant::now(), over: AtomicU64::new(0) }
    }
}

impl Observer for &Progress {
    fn happened(&mut self, _: Time, _: usize, what: Happening<'_>) {
        if let Happening::Over { .. } = what {
            let over = self.over.fetch_add(1, Ordering::Relaxed) + 1;
            if self.began.elapsed() > QUIET {
                self.bar.set_position(over);
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
