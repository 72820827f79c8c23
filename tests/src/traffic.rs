//! A live application for a retirement to get in the way of: its tables, a steady load, and one
//! long transaction. The traffic tests and the benchmark share it.

mod blocker;
mod load;

use pgretire::{FamilySpec, Interval};
use time::OffsetDateTime;

use crate::TestDb;
pub use blocker::Blocker;
pub use load::{Load, Worst};

/// How many rows [`Shape::fill`] puts in the due partition: enough to keep a vacuum or a dump busy.
pub const DUE_ROWS: i64 = 50_000;

/// The tables around `events`, and what is in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A table on its own, with a long reader.
    PlainRead,
    /// A table on its own, with a long writer.
    PlainWrite,
    /// A foreign key to the busy table `files`, with a long reader there.
    ReferencedRead,
    /// A foreign key to the busy table `files`, with a long writer there.
    ReferencedWrite,
    /// The busy table `notes` references `events`, and has a long writer.
    Referencing,
    /// A DEFAULT partition, and a long reader.
    Default,
    /// A slow vacuum of the due partition.
    Vacuum,
    /// A `pg_dump` whose output nobody reads.
    Dump,
}

impl Shape {
    /// Every shape.
    pub const ALL: [Self; 8] = [
        Self::PlainRead,
        Self::PlainWrite,
        Self::ReferencedRead,
        Self::ReferencedWrite,
        Self::Referencing,
        Self::Default,
        Self::Vacuum,
        Self::Dump,
    ];

    /// Creates the tables, with daily partitions from two days before `now` to one day after,
    /// named as pg_partman 4 would. Returns `now`. [`family`] then has one to drop and one to create.
    pub async fn set_up(self, db: &TestDb) -> OffsetDateTime {
        self.create_tables(db).await;
        let now: OffsetDateTime = db.value("SELECT now()").await;
        for days in -2..=1 {
            let day = now.date() + time::Duration::days(days);
            let name = format!("events_p{day}").replace('-', "_");
            let bounds = format!("FROM ('{day}') TO (date '{day}' + 1)");
            db.run(&format!(
                "CREATE TABLE {name} PARTITION OF events FOR VALUES {bounds} WITH (autovacuum_enabled = off)"
            ))
            .await;
        }
        if self == Self::Default {
            db.run("CREATE TABLE events_default PARTITION OF events DEFAULT").await;
        }
        Self::fill(db, now).await;
        now
    }

    /// Creates the tables with no partition, for a tool that wants to make its own.
    pub async fn create_tables(self, db: &TestDb) {
        db.run(
            "CREATE TABLE files (id bigserial PRIMARY KEY) WITH (autovacuum_enabled = off);
             INSERT INTO files DEFAULT VALUES;
             CREATE TABLE events (
                 id bigserial, at timestamptz NOT NULL DEFAULT now(), file_id bigint NOT NULL DEFAULT 1,
                 PRIMARY KEY (id, at)
             ) PARTITION BY RANGE (at);
             CREATE TABLE notes (event_id bigint, event_at timestamptz) WITH (autovacuum_enabled = off)",
        )
        .await;
        match self {
            Self::ReferencedRead | Self::ReferencedWrite => {
                db.run("ALTER TABLE events ADD FOREIGN KEY (file_id) REFERENCES files").await;
            }
            Self::Referencing => {
                db.run("ALTER TABLE notes ADD FOREIGN KEY (event_id, event_at) REFERENCES events; CREATE INDEX ON notes (event_at)").await;
            }
            _ => {}
        }
    }

    /// Fills the partition of two days before `now`, and adds the row, with id 0, that notes refer to.
    pub async fn fill(db: &TestDb, now: OffsetDateTime) {
        let today = now.date();
        db.run(&format!(
            "INSERT INTO events (at) SELECT date '{today}' - 2 FROM generate_series(1, {DUE_ROWS});
             INSERT INTO events (id, at) VALUES (0, '{today}');
             ALTER TABLE notes ALTER event_id SET DEFAULT 0, ALTER event_at SET DEFAULT '{today}'"
        ))
        .await;
    }

    /// The statement of the shape's long transaction; `None` for a vacuum or a dump.
    pub fn statement(self) -> Option<&'static str> {
        match self {
            Self::PlainRead | Self::Default => Some(load::READ_EVENTS),
            Self::PlainWrite => Some(load::WRITE_EVENTS),
            Self::ReferencedRead => Some("SELECT FROM files WHERE id = 1"),
            Self::ReferencedWrite => Some(load::WRITE_FILES),
            Self::Referencing => Some(load::WRITE_NOTES),
            Self::Vacuum | Self::Dump => None,
        }
    }
}

/// The rules for `events`: a day's retention, and two days ahead.
pub fn family() -> FamilySpec {
    FamilySpec::new("events", "public.events", Interval::Day, "1 day".parse().unwrap()).premake(2).retire(true)
}

/// The name of the partition that [`Shape::fill`] filled.
pub async fn due_partition(db: &TestDb) -> String {
    db.value("SELECT tableoid::regclass::text FROM events WHERE id = 1").await
}
