//! A limit on the clusters that run at once. Two cores do not get through more any sooner, and their probes time out.

use std::io::Write;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

/// The shared cluster, and two others.
const SEATS: usize = 3;

static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

pub struct Seat(Instant);

impl Seat {
    pub fn take() -> Self {
        let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        *FREED.wait_while(taken, |taken| *taken >= SEATS).unwrap_or_else(PoisonError::into_inner) += 1;
        Self(Instant::now())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        FREED.notify_one();
        // Past the harness's capture: this is where a run's time goes.
        let (test, seconds) = (std::thread::current(), self.0.elapsed().as_secs());
        let _ = writeln!(std::io::stderr(), "{} had its cluster for {seconds} s", test.name().unwrap_or("a test"));
    }
}
