//! A table whose writers never admit, so that `unfinished` is all that protects their rows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use pgretire::{Clock, FamilySpec, Grace, Interval, Period, Unfinished};
use pgretire_tests::{TestDb, describe};
use proptest::prelude::*;
use tokio_postgres::Transaction;
use tokio_postgres::error::SqlState;

use crate::calendar::{DAY, Family, Time, WEEK, Week, instant};
use crate::exports::Archive;
use crate::history::{Deployment, Rule};
use crate::model::{Look, Model, Occasion, Reply, Tally, conflict};
use crate::phrases::{Phrase, Vocabulary, around, race};
use crate::sight::Miss;
use crate::snapshot::{Row, State};

const TABLE: &str = "
    CREATE TABLE events (id bigint, at timestamptz NOT NULL, state text) PARTITION BY RANGE (at);
    INSERT INTO harness.families VALUES ('events', 'events', 'id, 0, state');
    CREATE FUNCTION harness.service() RETURNS json LANGUAGE sql RETURN NULL::json;
    CREATE PROCEDURE harness.reset_service() LANGUAGE sql AS 'DELETE FROM events'";

pub fn histories(shape: Shape) -> Phrase<Call> {
    around(race(), shape == Shape::Grace)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Plain,
    Grace,
    Default,
    /// Writers delete rows too.
    Exported,
}

/// Weeks are counted from the one in focus, and rows back from the newest. A statement that is
/// `pruned` names the partition key, and so locks one partition only.
#[derive(Clone, Debug)]
pub enum Call {
    Insert {
        week: i64,
        done: bool,
    },
    InsertNow {
        done: bool,
    },
    Update {
        row: usize,
        done: bool,
        pruned: bool,
    },
    Read {
        pruned: bool,
    },
    /// The newest row of the week in focus that may be deleted.
    Delete,
}

impl Vocabulary for Call {
    const STEPS: usize = 4;

    fn any() -> BoxedStrategy<Self> {
        prop_oneof![
            2 => (-1..5_i64, any::<bool>()).prop_map(|(week, done)| Self::Insert { week, done }),
            3 => (0..3_usize, any::<bool>()).prop_map(|(row, pruned)| Self::Update { row, done: true, pruned }),
            2 => Self::risky(),
        ]
        .boxed()
    }

    fn risky() -> BoxedStrategy<Self> {
        prop_oneof![
            3 => Just(Self::Insert { week: 0, done: false }),
            3 => (0..2_usize, any::<bool>()).prop_map(|(row, pruned)| Self::Update { row, done: false, pruned }),
            1 => Just(Self::Insert { week: 0, done: true }),
            3 => Self::probe(),
        ]
        .boxed()
    }

    fn probe() -> BoxedStrategy<Self> {
        prop_oneof![
            2 => any::<bool>().prop_map(|pruned| Self::Read { pruned }),
            1 => (0..2_usize, any::<bool>()).prop_map(|(row, pruned)| Self::Update { row, done: true, pruned }),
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

pub enum Change {
    Written(Event),
    Deleted(Event),
}

pub struct Request {
    statement: Statement,
    /// The rows that it has to find, unless their week is going.
    expected: Vec<Event>,
    op: usize,
}

enum Statement {
    Insert(Event),
    Update {
        event: Event,
        pruned: bool,
    },
    Delete(Event),
    /// One week, or all.
    Read(Option<i64>),
}

impl Statement {
    /// Returns the rows that it wrote or read.
    async fn run(&self, transaction: &Transaction<'_>) -> Result<Vec<i64>, tokio_postgres::Error> {
        let at = |week| instant(week * WEEK + DAY);
        let rows = match *self {
            Self::Insert(event) => {
                let insert = "INSERT INTO events VALUES ($1, $2, $3) RETURNING id";
                transaction.query(insert, &[&event.id, &at(event.week), &event.state()]).await
            }
            Self::Update { event, pruned: true } => {
                let update = "UPDATE events SET state = $3 WHERE id = $1 AND at = $2 RETURNING id";
                transaction.query(update, &[&event.id, &at(event.week), &event.state()]).await
            }
            Self::Update { event, pruned: false } => {
                let update = "UPDATE events SET state = $2 WHERE id = $1 RETURNING id";
                transaction.query(update, &[&event.id, &event.state()]).await
            }
            Self::Delete(event) => {
                transaction.query("DELETE FROM events WHERE id = $1 RETURNING id", &[&event.id]).await
            }
            Self::Read(Some(week)) => transaction.query("SELECT id FROM events WHERE at = $1", &[&at(week)]).await,
            Self::Read(None) => transaction.query("SELECT id FROM events", &[]).await,
        };
        Ok(rows?.iter().map(|row| row.get(0)).collect())
    }
}

fn refusal(error: &tokio_postgres::Error) -> Option<&'static str> {
    let server = error.as_db_error()?;
    match (server.code(), server.constraint()) {
        (&SqlState::CHECK_VIOLATION, Some("pgretire_bucket_retiring")) => Some("the seal refuses a write"),
        (&SqlState::CHECK_VIOLATION, _) => Some("a row finds no partition"),
        (code, _) => conflict(Some(code)),
    }
}

#[derive(Clone)]
pub struct Events {
    shape: Shape,
    rows: BTreeMap<i64, Event>,
    /// The operation during which each row was first committed.
    inserted: BTreeMap<i64, usize>,
    /// The operation after which each was first seen in its own week.
    arrived: BTreeMap<i64, usize>,
    last_id: i64,
    archive: Option<Archive>,
}

impl Events {
    pub fn new(shape: Shape) -> Self {
        let archive = (shape == Shape::Exported).then(Archive::new);
        Self { shape, rows: BTreeMap::new(), inserted: BTreeMap::new(), arrived: BTreeMap::new(), last_id: 0, archive }
    }

    /// No statement has to find such a row.
    fn may_be_deleted(&self, row: &Event) -> bool {
        self.shape == Shape::Exported && row.id % 4 != 0
    }
}

fn days(time: Time) -> Period {
    Period::days((time / DAY).try_into().unwrap()).unwrap()
}

impl Model for Events {
    type Call = Call;
    type Request = Request;
    type Effect = Option<Change>;

    const FAMILIES: &[Family] = &[Family::Events];
    const GUARDS_OTHER_TABLES: bool = false;

    async fn install(&self, db: &TestDb) {
        db.run(TABLE).await;
        if self.shape == Shape::Default {
            db.run("CREATE TABLE events_default PARTITION OF events DEFAULT").await;
        }
    }

    fn specs(&self, deployment: Deployment, _clock: &Clock) -> Vec<FamilySpec> {
        let spec = FamilySpec::new("events", "public.events", Interval::Week, days(deployment.expiry.retention()))
            .premake(1)
            .retire(deployment.flags[0]);
        let spec = self.archive.iter().map(Archive::store).fold(spec, FamilySpec::export);
        let guarded = |spec: FamilySpec| spec.guard(Unfinished::new("state <> 'done'"));
        let with_grace = |spec: FamilySpec| spec.grace(Grace::For(days(self.grace())));
        vec![match (self.shape, deployment.lacks) {
            (Shape::Grace, None) => with_grace(guarded(spec)),
            (Shape::Grace, Some(Rule::Guard)) => with_grace(spec),
            (Shape::Grace, Some(Rule::Grace)) | (_, None) => guarded(spec),
            (_, Some(_)) => spec,
        }]
    }

    fn grace(&self) -> Time {
        if self.shape == Shape::Grace { 2 * DAY } else { 0 }
    }

    fn request(&mut self, call: &Call, Occasion { now, op, snapshot_op, focus, .. }: Occasion) -> Option<Request> {
        self.last_id += 1;
        let statement = match *call {
            Call::Insert { week, done } => Statement::Insert(Event { id: self.last_id, week: focus + week, done }),
            Call::InsertNow { done } => Statement::Insert(Event { id: self.last_id, week: now / WEEK, done }),
            Call::Update { row, done, pruned } => {
                Statement::Update { event: Event { done, ..*self.rows.values().rev().cycle().nth(row)? }, pruned }
            }
            Call::Read { pruned } => Statement::Read(pruned.then_some(focus)),
            Call::Delete => {
                Statement::Delete(*self.rows.values().rfind(|it| it.week == focus && self.may_be_deleted(it))?)
            }
        };
        let matches = |row: &Event| match statement {
            Statement::Insert(_) | Statement::Delete(_) => false,
            Statement::Update { event, .. } => row.id == event.id,
            Statement::Read(week) => week.is_none_or(|week| row.week == week),
        };
        // A row that leaves the DEFAULT partition is inserted anew, so in its week it is newer than an old snapshot.
        let pruned = matches!(statement, Statement::Update { pruned: true, .. } | Statement::Read(Some(_)));
        let may_move = self.shape == Shape::Default && pruned && snapshot_op.is_some();
        let since = if may_move { &self.arrived } else { &self.inserted };
        let in_snapshot = |row: &Event| since.get(&row.id).is_some_and(|since| *since < snapshot_op.unwrap_or(op));
        let expected =
            self.rows.values().copied().filter(|row| in_snapshot(row) && matches(row) && !self.may_be_deleted(row));
        Some(Request { expected: expected.collect(), statement, op })
    }

    async fn perform(request: Request, transaction: &Transaction<'_>) -> Result<Reply<Option<Change>>> {
        let Request { statement, expected, op } = request;
        let found = match statement.run(transaction).await {
            Ok(found) => found,
            Err(error) => match refusal(&error) {
                Some(why) => return Ok(Reply::Aborted(why)),
                None => bail!("a writer failed: {}", describe(&error)),
            },
        };
        ensure!(BTreeSet::from_iter(&found).len() == found.len(), "a statement found a row twice: {found:?}");
        let (written, statement) = match statement {
            Statement::Insert(event) => (Some(Change::Written(event)), "INSERT"),
            Statement::Update { event, .. } => ((!found.is_empty()).then_some(Change::Written(event)), "UPDATE"),
            Statement::Delete(event) => ((!found.is_empty()).then_some(Change::Deleted(event)), "DELETE"),
            Statement::Read(_) => (None, "SELECT"),
        };
        let missing = expected.iter().filter(|event| !found.contains(&event.id));
        let misses: Vec<_> = missing.map(|event| Miss { week: event.week(), op, statement }).collect();
        Ok(if misses.is_empty() { Reply::Accepted(written, Vec::new()) } else { Reply::Missed(misses) })
    }

    fn commit(&mut self, change: Option<Change>, _tally: &mut Tally) {
        match change {
            Some(Change::Written(event)) => drop(self.rows.insert(event.id, event)),
            Some(Change::Deleted(event)) => drop(self.rows.remove(&event.id)),
            None => {}
        }
    }

    fn needs(&self) -> BTreeSet<Week> {
        self.rows.values().filter(|event| !event.done).map(|event| event.week()).collect()
    }

    fn check(&mut self, look @ Look { number, snapshot, .. }: &Look<'_>, tally: &mut Tally) -> Result<()> {
        if let Some(archive) = &mut self.archive {
            archive.check(
                look,
                self.rows.values().map(|it| (it.week(), Row(it.id, 0, it.state().map(str::to_owned)))),
                tally,
            )?;
        }
        for event in self.rows.values() {
            let week = event.week();
            self.inserted.entry(event.id).or_insert(*number);
            let hidden = snapshot.hidden().any(|it| it == week);
            ensure!(event.done || !hidden, "{event:?} is unfinished, and its week is out of sight");
            tally.add_if(
                !event.done && snapshot.state(week) == Some(State::Retiring),
                "a row slips in behind the fence",
            );
            let Some((in_week, strayed)) = snapshot.rows(Some(week), event.id).zip(snapshot.rows(None, event.id))
            else {
                continue;
            };
            tally.add_if(!strayed.is_empty(), "a row lands in the DEFAULT partition");
            if !in_week.is_empty() {
                self.arrived.entry(event.id).or_insert(*number);
            }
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
