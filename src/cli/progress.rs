//! A progress bar on stderr, shown only on a terminal and once a replay has taken a while.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::model::Time;
use crate::sim::{Happening, Observer};

const QUIET: Duration = Duration::from_millis(500);

/// Counts the apps that are over.
pub(super) struct Progress {
    bar: ProgressBar,
    began: Instant,
    over: u64,
}

impl Progress {
    pub(super) fn new(apps: usize) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} apps, {eta} left");
        let bar = ProgressBar::new(apps as u64).with_style(style.expect("the template is valid"));
        Self { bar, began: Instant::now(), over: 0 }
    }
}

impl Observer for Progress {
    fn happened(&mut self, _: Time, _: usize, what: Happening<'_>) {
        if let Happening::Over { .. } = what {
            self.over += 1;
            if self.began.elapsed() > QUIET {
                self.bar.set_position(self.over);
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
