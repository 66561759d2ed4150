//! Watching a fit: the progress line, the history, and Ctrl-C.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::Status;
use super::history::History;
use crate::{Iteration, rounded};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Watch {
    /// It draws only on a terminal.
    bar: ProgressBar,
    drawn: Instant,
    history: Option<History>,
}

impl Watch {
    /// From here on, one Ctrl-C asks the fit to end, and a second ends the program.
    pub fn new(show: bool, record: bool) -> Self {
        // If no handler can be set, Ctrl-C ends the program, which harms no file either.
        let _ = ctrlc::set_handler(|| {
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::exit(Status::Interrupted as i32);
            }
        });
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid");
        let bar = if show { ProgressBar::new_spinner().with_style(style) } else { ProgressBar::hidden() };
        Self { bar, drawn: Instant::now(), history: record.then(History::default) }
    }

    pub fn is_interrupted() -> bool {
        INTERRUPTED.load(Ordering::Relaxed)
    }

    pub fn see(&mut self, iteration: &Iteration<'_>) -> ControlFlow<()> {
        if self.drawn.elapsed() > Duration::from_millis(80) {
            let &Iteration { index, objective, gradient_norm, .. } = iteration;
            self.bar.set_message(format!("iteration {index}, J {}, gradient {gradient_norm:.2e}", rounded(objective)));
            self.bar.tick();
            self.drawn = Instant::now();
        }
        self.history.iter_mut().for_each(|history| history.push(iteration));
        ControlFlow::Continue(())
    }

    pub fn finish(self) -> History {
        self.bar.finish_and_clear();
        self.history.unwrap_or_default()
    }
}
