//! The operations of a history.

use crate::calendar::{Expiry, Time};

pub const ENGINES: usize = 3;
pub const SWEEPERS: usize = 2;
pub const WRITERS: usize = 3;
/// How far the clock moves before each step and pass, so that what the last one put off is due.
pub const BEAT: Time = 2;

/// One that cannot apply, such as a call by a writer that is still waiting, does nothing. So every
/// part of a history is a history.
#[derive(Clone, Debug)]
pub enum Op<Call> {
    /// Starts a transaction and takes its snapshot.
    Begin {
        writer: usize,
        level: Level,
    },
    /// Makes a call, in a new transaction unless one is open, and leaves that open.
    Call {
        writer: usize,
        level: Level,
        call: Call,
    },
    /// The same, but commits as soon as the call returns.
    CallAndCommit {
        writer: usize,
        level: Level,
        call: Call,
    },
    Commit {
        writer: usize,
    },
    Rollback {
        writer: usize,
    },
    Advance {
        by: Time,
    },
    /// Moves the clock to when the current week is due, and so much past it. That week is then in focus.
    AdvanceToDue {
        under: Expiry,
        past: Time,
    },
    /// Kills an engine, and starts it with other settings.
    Deploy {
        engine: usize,
        with: Deployment,
    },
    /// An engine that is paused resumes instead.
    Step {
        engine: usize,
        pause: Pause,
    },
    Tick {
        engine: usize,
    },
    /// Retires all that is due, in groups.
    RunOnce {
        engine: usize,
        pause: Pause,
    },
    Resume {
        engine: usize,
    },
    /// Goes on from a pause in a callback to one before the next commit.
    ResumeUntilCommit {
        engine: usize,
    },
    Kill {
        engine: usize,
    },
    /// Without a family, on everything. Weeks are counted from the one in focus.
    Hold {
        family: Option<usize>,
        week: i64,
    },
    Restore {
        family: usize,
        week: i64,
    },
    /// Ends the oldest hold.
    Release,
    /// A sweeper that is paused resumes instead.
    Sweep {
        sweeper: usize,
        pause: Pause,
        handler_fails: bool,
    },
    ResumeSweeper {
        sweeper: usize,
    },
    KillSweeper {
        sweeper: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Level {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

impl Level {
    pub fn keeps_its_snapshot(self) -> bool {
        !matches!(self, Self::ReadCommitted)
    }
}

/// Where a step or a pass stops until it is resumed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    Nowhere,
    /// For an engine, after its guards have passed for the nth time; for a sweeper, in its handler.
    InCallback(u8),
    /// After an engine's guards have passed for the nth time on one week.
    AtWeek {
        week: i64,
        nth: u8,
    },
    /// With its work done and all its locks held.
    BeforeCommit,
}

/// An engine's settings.
#[derive(Clone, Copy, Debug)]
pub struct Deployment {
    pub expiry: Expiry,
    /// The enable flags, in the order of the families.
    pub flags: [bool; 2],
    /// Whether it waits for as long as a history lasts, or gives up at once.
    pub patient: bool,
    /// A rule that the other engines have stored, and this one was not given.
    pub lacks: Option<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Guard,
    /// In a family that has none, the guard is left out instead.
    Grace,
}

impl Deployment {
    pub fn first(engine: usize) -> Self {
        Self { expiry: Expiry::Short, flags: [true; 2], patient: engine != 1, lacks: None }
    }
}
