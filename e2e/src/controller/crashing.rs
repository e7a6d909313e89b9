//! A controller that never gets further than one write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{Launch, Proxy};

/// Kills the controller after each of its writes, before it has the answer, and starts it again.
pub struct Crashing {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<usize>,
}

impl Crashing {
    pub fn start(launch: Launch) -> Self {
        let (proxy, stop) = (Proxy::start(), Arc::new(AtomicBool::new(false)));
        proxy.stall_at_write(1);
        let (mut controller, stopped) = (launch.through(&proxy).spawn(), stop.clone());
        let thread = thread::spawn(move || {
            let mut crashes = 0;
            while !stopped.load(Ordering::SeqCst) {
                if proxy.struck() > 0 {
                    controller.crash_and_restart(|| proxy.stall_at_write(1));
                    crashes += 1;
                }
                thread::sleep(Duration::from_millis(10));
            }
            crashes
        });
        Self { stop, thread }
    }

    /// Returns how often it crashed.
    pub fn stop(self) -> usize {
        self.stop.store(true, Ordering::SeqCst);
        self.thread.join().expect("no panic")
    }
}
