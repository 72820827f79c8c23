//! Engines, sweepers and the operator: each has at most one call under way, beside the history.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use pgretire::{BoxError, Bucket, Guard, Verdict, async_trait};
use pgretire_tests::eventually;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio_postgres::Client;

use crate::calendar::{WEEK, time_of};
use crate::history::Pause;
use crate::site::Site;

/// Rings when a call returns or pauses.
pub type Bell = Arc<Notify>;

pub struct Actor<Output> {
    /// The `application_name` of its sessions.
    pub name: String,
    pub gate: Gate,
    /// Set by a call that has met somebody and will try again by itself, which the server does not show.
    pub retries: Arc<AtomicBool>,
    paused_before_commit: bool,
    call: JoinSet<Output>,
}

impl<Output: Send + 'static> Actor<Output> {
    pub fn new(name: String, bell: &Bell) -> Self {
        let gate = Gate { state: watch::Sender::new(GateState::Open), bell: bell.clone() };
        Self { name, gate, retries: Arc::default(), paused_before_commit: false, call: JoinSet::new() }
    }

    pub fn is_busy(&self) -> bool {
        !self.call.is_empty()
    }

    /// Its name, if it has a call under way that is neither paused in a callback nor left to its retries.
    pub fn running(&self) -> Option<&str> {
        (self.is_busy() && !self.gate.is_occupied() && !self.retries.load(Ordering::Relaxed)).then_some(&self.name)
    }

    pub async fn start(&mut self, site: &Site, pause: Pause, call: BoxFuture<'static, Output>) {
        match pause {
            Pause::Nowhere => {}
            Pause::InCallback(nth) => drop(self.gate.state.send_replace(GateState::ClosesAt(nth, None))),
            Pause::AtWeek { week, nth } => drop(self.gate.state.send_replace(GateState::ClosesAt(nth, Some(week)))),
            Pause::BeforeCommit => {
                site.pause_before_commit(&self.name, true).await;
                self.paused_before_commit = true;
            }
        }
        let bell = self.gate.bell.clone();
        self.call.spawn(async move {
            let output = call.await;
            bell.notify_one();
            output
        });
    }

    pub async fn resume(&mut self, site: &Site) {
        self.gate.state.send_replace(GateState::Open);
        if std::mem::take(&mut self.paused_before_commit) {
            site.pause_before_commit(&self.name, false).await;
        }
    }

    pub async fn resume_until_commit(&mut self, site: &Site) {
        if self.gate.is_occupied() {
            site.pause_before_commit(&self.name, true).await;
            self.paused_before_commit = true;
            self.gate.state.send_replace(GateState::Open);
        }
    }

    /// What the call returned, if it has.
    pub async fn collect(&mut self, site: &Site) -> Option<Output> {
        let output = self.call.try_join_next()?.unwrap();
        self.retries.store(false, Ordering::Relaxed);
        self.resume(site).await;
        Some(output)
    }

    /// Drops the call, and waits until the server has noticed. The caller has dropped all else that
    /// holds a connection. A commit that was paused usually goes through, with nobody left to hear of it.
    pub async fn kill(mut self, site: &Site) {
        self.call.shutdown().await;
        self.resume(site).await;
        let gone = async || site.sessions().await.iter().all(|session| session.actor != self.name);
        eventually("the sessions of a killed actor end", gone).await;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum GateState {
    Open,
    /// For the nth who comes, or who comes about one week.
    ClosesAt(u8, Option<i64>),
    Occupied,
}

/// A place to pause in a callback. As a family's last guard, it is reached once the others have passed.
#[derive(Clone)]
pub struct Gate {
    state: watch::Sender<GateState>,
    bell: Bell,
}

impl Gate {
    fn is_occupied(&self) -> bool {
        *self.state.borrow() == GateState::Occupied
    }

    pub async fn pass(&self, week: Option<i64>) {
        let GateState::ClosesAt(nth, only) = *self.state.borrow() else { return };
        if only.is_some() && only != week {
            return;
        }
        if nth > 1 {
            self.state.send_replace(GateState::ClosesAt(nth - 1, only));
            return;
        }
        let _occupant = Occupant(self);
        self.state.send_replace(GateState::Occupied);
        self.bell.notify_one();
        self.state.subscribe().wait_for(|state| *state == GateState::Open).await.unwrap();
    }
}

/// An engine that steps aside drops its guard in the gate.
struct Occupant<'a>(&'a Gate);

impl Drop for Occupant<'_> {
    fn drop(&mut self) {
        self.0.state.send_replace(GateState::Open);
    }
}

#[async_trait]
impl Guard for Gate {
    async fn check(&self, _db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError> {
        self.pass(bucket.bounds.lower.finite().map(|lower| time_of(lower).div_euclid(WEEK))).await;
        Ok(Verdict::Clear)
    }
}
