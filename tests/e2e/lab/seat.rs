//! A limit on the clusters that work at once. Two cores do not get through more any sooner, and their probes time out.

use std::io::Write;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::Instant;

const SEATS: usize = 3;
/// Tests on the shared cluster at once.
const MOST_SHARING: usize = 4;

/// What a test runs on. It asks once, so none waits while it holds a seat.
#[derive(Clone, Copy)]
pub enum Need {
    /// Three API servers, which are as much work as two other clusters.
    Large,
    /// The shared cluster, which takes one seat while any test uses it.
    Shared,
    Own,
}

/// Counts of tests, in the order of [`Need`].
struct Room {
    seated: [usize; 3],
    waiting: [usize; 3],
}

static ROOM: Mutex<Room> = Mutex::new(Room { seated: [0; 3], waiting: [0; 3] });
static CHANGED: Condvar = Condvar::new();

fn room() -> MutexGuard<'static, Room> {
    ROOM.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Room {
    /// Large tests go first, because they can only follow one another and so set the length of the run.
    fn admits(&self, need: Need) -> bool {
        let ([large, shared, own], [large_waiting, shared_waiting, _]) = (self.seated, self.waiting);
        let free = SEATS - 2 * large - shared.min(1) - own;
        let spare = free.saturating_sub(if large == 0 && large_waiting > 0 { 2 } else { 0 });
        match need {
            Need::Large => free >= 2,
            Need::Shared if shared > 0 => shared < MOST_SHARING,
            Need::Shared => spare > 0,
            Need::Own => spare > usize::from(shared == 0 && shared_waiting > 0),
        }
    }
}

/// The harness keeps a failure's message until every test has ended, which for the long tests may be an hour later.
fn tell_failures_at_once() {
    if std::env::var_os("LONG_TESTS").is_some() {
        let harness = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |failure| {
            let _ = writeln!(std::io::stderr(), "{} {failure}", std::thread::current().name().unwrap_or("a test"));
            harness(failure);
        }));
    }
}

pub struct Seat {
    need: Need,
    taken: Instant,
}

impl Seat {
    pub fn take(need: Need) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(tell_failures_at_once);
        let mut room = room();
        room.waiting[need as usize] += 1;
        let mut room = CHANGED.wait_while(room, |room| !room.admits(need)).unwrap_or_else(PoisonError::into_inner);
        room.waiting[need as usize] -= 1;
        room.seated[need as usize] += 1;
        CHANGED.notify_all();
        Self { need, taken: Instant::now() }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        room().seated[self.need as usize] -= 1;
        CHANGED.notify_all();
        // Past the harness's capture: this is where a run's time goes.
        let (test, seconds) = (std::thread::current(), self.taken.elapsed().as_secs());
        let _ = writeln!(std::io::stderr(), "{} had its cluster for {seconds} s", test.name().unwrap_or("a test"));
    }
}
