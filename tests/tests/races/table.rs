//! A table whose writers never admit, so that `unfinished` is all that protects their rows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use pgretire::{Clock, FamilySpec, Grace, Interval, Period, Unfinished};
use pgretire_tests::{TestDb, describe};
use proptest::prelude::*;
use tokio_postgres::Transaction;
use tokio_postgres::error::SqlState;

use crate::calendar::{DAY, Family, Time, WEEK, Week, instant};
use crate::history::Deployment;
use crate::model::{Look, Model, Occasion, Reply, Tally, conflict};
use crate::phrases::{Phrase, Vocabulary, around, race};
use crate::snapshot::{Row, State};

const TABLE: &str = "
    CREATE TABLE events (id bigint, at timestamptz NOT NULL, state text) PARTITION BY RANGE (at);
    INSERT INTO harness.families VALUES ('events', 'events', 'id, 0, state');
    CREATE FUNCTION harness.service() RETURNS json LANGUAGE sql RETURN NULL::json;
    CREATE PROCEDURE harness.reset_service() LANGUAGE sql AS 'DELETE FROM events'";

pub fn histories() -> Phrase<Call> {
    around(race())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Plain,
    Grace,
    Default,
}

/// Weeks are counted from the one in focus, and rows back from the newest.
#[derive(Clone, Debug)]
pub enum Call {
    Insert { week: i64, done: bool },
    InsertNow { done: bool },
    Update { row: usize, done: bool },
    Read,
}

impl Vocabulary for Call {
    const STEPS: usize = 3;

    fn any() -> BoxedStrategy<Self> {
        prop_oneof![
            2 => (-1..5_i64, any::<bool>()).prop_map(|(week, done)| Self::Insert { week, done }),
            3 => (0..3_usize).prop_map(|row| Self::Update { row, done: true }),
            2 => Self::risky(),
        ]
        .boxed()
    }

    fn risky() -> BoxedStrategy<Self> {
        prop_oneof![
            4 => Just(Self::Insert { week: 0, done: false }),
            2 => (0..2_usize).prop_map(|row| Self::Update { row, done: false }),
            1 => Just(Self::Insert { week: 0, done: true }),
            2 => Just(Self::Read),
        ]
        .boxed()
    }

    fn story() -> BoxedStrategy<Vec<Self>> {
        (0..12).prop_map(|die| vec![Self::InsertNow { done: die > 0 }]).boxed()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    id: i64,
    week: i64,
    done: bool,
}

impl Event {
    fn week(self) -> Week {
        Week(Family::Events, self.week)
    }

    /// NULL counts as unfinished too.
    fn state(self) -> Option<&'static str> {
        if self.done { Some("done") } else { (self.id % 2 == 0).then_some("running") }
    }
}

pub enum Request {
    Insert(Event),
    Update(Event),
    Read,
}

#[derive(Clone)]
pub struct Events {
    shape: Shape,
    rows: BTreeMap<i64, Event>,
    last_id: i64,
}

impl Events {
    pub fn new(shape: Shape) -> Self {
        Self { shape, rows: BTreeMap::new(), last_id: 0 }
    }
}

fn days(time: Time) -> Period {
    Period::days((time / DAY).try_into().unwrap()).unwrap()
}

impl Model for Events {
    type Call = Call;
    type Request = Request;
    /// The row as it was written, if one was.
    type Effect = Option<Event>;

    const FAMILIES: &[Family] = &[Family::Events];

    async fn install(&self, db: &TestDb) {
        db.run(TABLE).await;
        if self.shape == Shape::Default {
            db.run("CREATE TABLE events_default PARTITION OF events DEFAULT").await;
        }
    }

    fn specs(&self, deployment: Deployment, _clock: &Clock) -> Vec<FamilySpec> {
        let spec = FamilySpec::new("events", "public.events", Interval::Week, days(deployment.expiry.retention()))
            .premake(1)
            .guard(Unfinished::new("state <> 'done'"))
            .retire(deployment.flags[0]);
        vec![if self.shape == Shape::Grace { spec.grace(Grace::For(days(self.grace()))) } else { spec }]
    }

    fn grace(&self) -> Time {
        if self.shape == Shape::Grace { 2 * DAY } else { 0 }
    }

    fn request(&mut self, call: &Call, Occasion { now, focus, .. }: Occasion) -> Option<Request> {
        self.last_id += 1;
        Some(match *call {
            Call::Insert { week, done } => Request::Insert(Event { id: self.last_id, week: focus + week, done }),
            Call::InsertNow { done } => Request::Insert(Event { id: self.last_id, week: now / WEEK, done }),
            Call::Update { row, done } => {
                Request::Update(Event { done, ..*self.rows.values().rev().cycle().nth(row)? })
            }
            Call::Read => Request::Read,
        })
    }

    async fn perform(request: Request, transaction: &Transaction<'_>) -> Result<Reply<Option<Event>>> {
        let write = async |sql, event: Event| {
            let at = instant(event.week * WEEK + DAY);
            let written = transaction.execute(sql, &[&event.id, &at, &event.state()]).await?;
            Ok((written > 0).then_some(event))
        };
        let written = match request {
            Request::Insert(event) => write("INSERT INTO events VALUES ($1, $2, $3)", event).await,
            Request::Update(event) => write("UPDATE events SET state = $3 WHERE id = $1 AND at = $2", event).await,
            Request::Read => transaction.batch_execute("SELECT count(*) FROM events").await.map(|()| None),
        };
        Ok(match written {
            Ok(event) => Reply::Accepted(event, Vec::new()),
            Err(error) if error.code() == Some(&SqlState::CHECK_VIOLATION) => {
                Reply::Aborted("a row finds no partition")
            }
            Err(error) => match conflict(error.code()) {
                Some(conflict) => Reply::Aborted(conflict),
                None => bail!("a writer failed: {}", describe(&error)),
            },
        })
    }

    fn commit(&mut self, written: Option<Event>, _tally: &mut Tally) {
        self.rows.extend(written.map(|event| (event.id, event)));
    }

    fn needs(&self) -> BTreeSet<Week> {
        self.rows.values().filter(|event| !event.done).map(|event| event.week()).collect()
    }

    fn check(&mut self, Look { snapshot, .. }: &Look<'_>, tally: &mut Tally) -> Result<()> {
        for event in self.rows.values() {
            let week = event.week();
            tally.add_if(
                !event.done && snapshot.state(week) == Some(State::Retiring),
                "a row slips in behind the fence",
            );
            let Some((in_week, strayed)) = snapshot.rows(Some(week), event.id).zip(snapshot.rows(None, event.id))
            else {
                continue;
            };
            tally.add_if(!strayed.is_empty(), "a row lands in the DEFAULT partition");
            let found = [in_week, strayed].concat();
            let expired = found.is_empty() && event.done && snapshot.is_retired(week);
            let expected = [Row(event.id, 0, event.state().map(str::to_owned))];
            ensure!(expired || found == expected, "{event:?} was committed, and the tables have {found:?}");
        }
        for row in snapshot.tables.iter().flat_map(|table| table.rows.iter().flatten()) {
            ensure!(self.rows.contains_key(&row.0), "{row:?} was never committed");
        }
        Ok(())
    }
}
