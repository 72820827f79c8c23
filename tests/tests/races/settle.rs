//! After an operation has begun: waiting until nobody can get further.
//!
//! This orders a history, and no check depends on it. A call that is taken for waiting and then goes
//! on, as after a deadlock, only makes for another interleaving.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use pgretire_tests::DEADLINE;
use tokio::time::timeout;

use crate::look::delivery_failed;
use crate::model::{Model, Reply};
use crate::site::{CONTROL, OPERATOR, Session};
use crate::world::World;

/// How long to listen for the bell before asking the server who waits.
const GLANCE: Duration = Duration::from_millis(3);

/// The polls of each engine since a call last returned.
type Polls = HashMap<String, HashSet<SystemTime>>;

impl<M: Model> World<'_, M> {
    pub async fn settle(&mut self) -> Result<()> {
        let (began, mut polls, mut sessions) = (Instant::now(), Polls::new(), Vec::new());
        loop {
            if self.collect().await? {
                polls.clear();
                sessions.clear();
            }
            if self.running().iter().all(|(actor, patient)| is_waiting(actor, *patient, &sessions, &polls)) {
                self.tally_waits(&sessions);
                return Ok(());
            }
            assert!(began.elapsed() < DEADLINE, "{:?} neither return nor wait: {sessions:?}", self.running());
            if timeout(GLANCE, self.bell.notified()).await.is_err() {
                sessions = self.site.sessions().await;
                for session in &sessions {
                    polls.entry(session.actor.clone()).or_default().extend(session.polled_at);
                }
            }
        }
    }

    /// The actors with a call that is not paused in a callback, and whether each waits for locks.
    fn running(&self) -> Vec<(&str, bool)> {
        let writers = self.writers.iter().zip(&self.site.writers);
        let writers = writers.filter(|(open, _)| open.as_ref().is_some_and(|open| open.busy));
        let mut running: Vec<_> = writers.map(|(_, (name, _))| (name.as_str(), true)).collect();
        for (engine, deployment) in self.engines.iter().zip(self.deployments) {
            running.extend(engine.as_ref().and_then(|it| it.actor.running()).map(|name| (name, deployment.patient)));
        }
        let sweepers = self.sweepers.iter().flatten().filter_map(|sweeper| sweeper.actor.running());
        running.extend(sweepers.chain(self.operator.running()).map(|name| (name, true)));
        running
    }

    fn tally_waits(&mut self, sessions: &[Session]) {
        for Session { actor, behind, .. } in sessions {
            for ahead in behind.iter().filter(|ahead| *ahead != CONTROL) {
                self.tally.add(match (role(actor), role(ahead)) {
                    ("writer", "engine") => "a writer waits for an engine",
                    ("writer", "sweeper") => "a writer waits for a sweeper",
                    ("writer", _) => "a writer waits for another",
                    ("engine", _) => "an engine waits for a lock",
                    ("sweeper", _) => "a sweeper waits for a lock",
                    (OPERATOR, "engine" | "sweeper") => "a hold waits for a deletion",
                    _ => "the operator waits for a writer",
                });
            }
        }
    }

    /// Takes in the calls that have returned, and says whether any had.
    async fn collect(&mut self) -> Result<bool> {
        let mut any = false;
        for number in 0..self.writers.len() {
            any |= self.collect_writer(number).await?;
        }
        for engine in self.engines.iter_mut().flatten() {
            if let Some(tick) = engine.actor.collect(self.site).await {
                self.ticks.push((engine.actor.name.clone(), tick.context("a step failed")?));
                any = true;
            }
        }
        for sweeper in self.sweepers.iter_mut().flatten() {
            if let Some(pass) = sweeper.actor.collect(self.site).await {
                self.tally.add_if(delivery_failed(&pass.context("a pass failed")?)?, "a delivery fails");
                any = true;
            }
        }
        if let Some(command) = self.operator.collect(self.site).await {
            (self.command, any) = (Some(command), true);
        }
        Ok(any)
    }

    async fn collect_writer(&mut self, number: usize) -> Result<bool> {
        let Some(open) = &mut self.writers[number] else { return Ok(false) };
        let Some(reply) = open.collect() else { return Ok(false) };
        match reply? {
            Reply::Accepted(effect, weeks) => {
                open.effects.push(effect);
                open.admitted.extend(&weeks);
                self.ledger.admissions.extend(weeks);
            }
            Reply::Missed(misses) => self.ledger.sight.misses.extend(misses),
            Reply::Refused(why, week) => {
                self.tally.add(why);
                self.ledger.refusals.extend(week);
            }
            Reply::Aborted(why) => {
                self.tally.add(why);
                return self.end(number, false).await.map(|()| true);
            }
        }
        if open.hurried {
            self.end(number, true).await?;
        }
        Ok(true)
    }
}

fn role(actor: &str) -> &str {
    actor.trim_end_matches(|c: char| c.is_ascii_digit())
}

fn is_waiting(actor: &str, patient: bool, sessions: &[Session], polls: &Polls) -> bool {
    let behind = |actor| sessions.iter().filter(move |it| it.actor == actor).flat_map(|it| &it.behind);
    let is_paused = |actor| behind(actor).any(|ahead| ahead == CONTROL);
    let steps_aside = |ahead| role(ahead) == "engine" && !is_paused(ahead);
    let is_blocked = behind(actor).next().is_some() && !behind(actor).any(|ahead| steps_aside(ahead));
    // The first poll that was seen may be an old one, and only the third shows that the second found somebody.
    let is_polling = polls.get(actor).is_some_and(|polls| polls.len() >= 3);
    is_paused(actor) || patient && (is_blocked || is_polling)
}
