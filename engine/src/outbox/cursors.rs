//! Where the last turn stopped in each busy key.
//!
//! Until vacuum comes, a read from the start of a key has to step over every item that was
//! delivered. A cursor skips those, but also an item that committed late. So it is only a hint:
//! it serves once, a read without one always follows, and all are forgotten every second.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct Cursors(Mutex<(Instant, HashMap<String, i64>)>);

impl Cursors {
    pub(super) fn new() -> Self {
        Self(Mutex::new((Instant::now(), HashMap::new())))
    }

    /// The id after which to read each key: 0 for its start.
    pub(super) fn find(&self, keys: &[String]) -> Vec<i64> {
        let (since, ids) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if since.elapsed() > LIFETIME {
            (*since, *ids) = (Instant::now(), HashMap::new());
        }
        keys.iter().map(|key| ids.get(key).copied().unwrap_or(0)).collect()
    }

    /// The keys `read` lose their cursors, and those that have items left get new ones.
    pub(super) fn replace(&self, read: &[String], unfinished: Vec<(String, i64)>) {
        let (_, ids) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for key in read {
            ids.remove(key);
        }
        ids.extend(unfinished);
    }
}
