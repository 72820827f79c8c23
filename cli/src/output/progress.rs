//! A sign of life during long work. It shows only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::words::size;

const REDRAW: Duration = Duration::from_millis(120);

/// A line on standard error that disappears when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start(doing: &'static str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is right");
        let bar =
            ProgressBar::new_spinner().with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(REDRAW);
        }
        Self(bar)
    }

    pub async fn during<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
        let _progress = Self::start(doing);
        work.await
    }

    pub fn say(&self, doing: String) {
        self.0.set_message(doing);
    }

    pub fn say_share(&self, doing: &str, bytes: u64, total: u64) {
        self.say(format!("{doing}: {} of {}", size(bytes as i64), size(total as i64)));
    }

    /// Keeps the line out of the way of other output.
    pub fn above<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }
}
