//! What the writers of a batch service do, and the histories in which they do it.

use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

use super::{LINES, OWNERS};
use crate::calendar::{DAY, Expiry, HOUR, Time};
use crate::history::{Op, Pause, SWEEPERS};
use crate::phrases::{
    Phrase, Vocabulary, around, chain, committed, expiry, hold, one, paused, race, repeat, stale, steps, story,
    straddle,
};

pub const LEASE: Time = HOUR;

/// Files, batches and leases are counted back from the newest, starting with those that the call suits.
/// Each call brings its own settings, as the replicas of a service do during a deployment.
#[derive(Clone, Debug)]
pub enum Call {
    Upload {
        owner: &'static str,
        max_expiry: Expiry,
        in_parts: bool,
    },
    CompleteUpload {
        file: usize,
    },
    Create {
        owner: &'static str,
        file: usize,
    },
    /// Answers what is pending, and finishes.
    Finish {
        batch: usize,
    },
    /// Finishes without answering.
    FinishEarly {
        batch: usize,
    },
    Cancel {
        batch: usize,
    },
    /// For [`LEASE`].
    Claim {
        most: i32,
    },
    Extend {
        lease: usize,
    },
    Answer {
        lease: usize,
    },
    Archive {
        batch: usize,
    },
    /// Without a line, the whole batch. Without a cut-off, on a replica whose flags are off.
    Retry {
        batch: usize,
        line: Option<i32>,
        cutoff: Option<Expiry>,
    },
    DeleteFile {
        file: usize,
        window: Time,
    },
    DeleteBatch {
        batch: usize,
        window: Time,
    },
    UndeleteFile {
        file: usize,
    },
    UndeleteBatch {
        batch: usize,
    },
    List {
        owner: &'static str,
    },
    ReadLines {
        file: usize,
    },
    ReadResults {
        batch: usize,
    },
    Enqueue {
        key: &'static str,
    },
    /// Makes an owner's counts wrong, or takes their row away.
    Miscount {
        owner: &'static str,
        loses_row: bool,
    },
}

fn owner() -> impl Strategy<Value = &'static str> {
    select(&OWNERS[..])
}

fn pick() -> impl Strategy<Value = usize> {
    prop_oneof![5 => Just(0), 2 => 1..4_usize]
}

fn upload() -> impl Strategy<Value = Call> {
    (owner(), expiry()).prop_map(|(owner, max_expiry)| Call::Upload { owner, max_expiry, in_parts: false })
}

fn retry() -> impl Strategy<Value = Call> {
    let cutoff = weighted(0.3, select(&[Expiry::Short, Expiry::Long][..]));
    (pick(), weighted(0.5, 1..=LINES), cutoff).prop_map(|(batch, line, cutoff)| Call::Retry { batch, line, cutoff })
}

/// The longer window outlasts the week.
fn delete() -> BoxedStrategy<Call> {
    let window = || select(&[0, 0, 0, DAY, 30 * DAY][..]);
    prop_oneof![
        (pick(), window()).prop_map(|(file, window)| Call::DeleteFile { file, window }),
        (pick(), window()).prop_map(|(batch, window)| Call::DeleteBatch { batch, window }),
    ]
    .boxed()
}

fn undelete() -> BoxedStrategy<Call> {
    let (file, batch) = (|file| Call::UndeleteFile { file }, |batch| Call::UndeleteBatch { batch });
    prop_oneof![pick().prop_map(file), pick().prop_map(batch)].boxed()
}

fn claim() -> BoxedStrategy<Call> {
    (1..=LINES + 1).prop_map(|most| Call::Claim { most }).boxed()
}

fn answer() -> BoxedStrategy<Call> {
    (0..3_usize).prop_map(|lease| Call::Answer { lease }).boxed()
}

impl Vocabulary for Call {
    const STEPS: usize = 8;

    fn any() -> BoxedStrategy<Self> {
        prop_oneof![
            2 => upload(),
            4 => pick().prop_map(|batch| Self::Finish { batch }),
            2 => pick().prop_map(|batch| Self::Archive { batch }),
            2 => delete(),
            3 => Self::risky(),
            1 => prop_oneof![claim(), answer(), pick().prop_map(|batch| Self::Cancel { batch })],
        ]
        .boxed()
    }

    fn risky() -> BoxedStrategy<Self> {
        prop_oneof![
            4 => (owner(), pick()).prop_map(|(owner, file)| Self::Create { owner, file }),
            5 => retry(),
            1 => pick().prop_map(|batch| Self::Archive { batch }),
            2 => Self::probe(),
            1 => undelete(),
            1 => owner().prop_map(|owner| Self::List { owner }),
        ]
        .boxed()
    }

    fn probe() -> BoxedStrategy<Self> {
        let (lines, results) = (|file| Self::ReadLines { file }, |batch| Self::ReadResults { batch });
        prop_oneof![pick().prop_map(lines), pick().prop_map(results)].boxed()
    }

    /// A batch's life, cut off somewhere. Mostly it ends archived, which keeps no week.
    fn story() -> BoxedStrategy<Vec<Self>> {
        let length = select(&[1, 2, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4, 5, 6][..]);
        (upload(), owner(), weighted(0.7, 1..=LINES), length)
            .prop_map(|(upload, owner, line, length)| {
                let (finish, retry) = (Self::Finish { batch: 0 }, Self::Retry { batch: 0, line, cutoff: None });
                let life = [
                    upload,
                    Self::Create { owner, file: 0 },
                    finish.clone(),
                    Self::Archive { batch: 0 },
                    retry,
                    finish,
                ];
                life[..length].to_vec()
            })
            .boxed()
    }
}

pub fn histories() -> Phrase<Call> {
    around(race(), false)
}

/// Deletions and sweeps, while the weeks are young and while they retire.
pub fn histories_with_sweeps() -> Phrase<Call> {
    let young = repeat(chain(vec![story(), sweep_race()]), 1..=3);
    let old = around(prop_oneof![3 => sweep_race(), 1 => race()].boxed(), false);
    prop_oneof![young.clone(), old.clone(), chain(vec![young, old])].boxed()
}

/// Workers on running batches, while users and the operator change those and leases run out.
pub fn histories_with_workers() -> Phrase<Call> {
    let create = || owner().prop_map(|owner| Call::Create { owner, file: 0 }).boxed();
    let in_parts = owner().prop_map(|owner| Call::Upload { owner, max_expiry: Expiry::Short, in_parts: true });
    let complete = || Just(Call::CompleteUpload { file: 0 }).boxed();
    let start = prop_oneof![
        4 => chain(vec![committed(upload().boxed()), committed(create())]),
        1 => chain(vec![committed(in_parts.boxed()), straddle(complete(), committed(create())), committed(create())]),
    ];
    let call = || {
        prop_oneof![
            5 => claim(),
            6 => answer(),
            2 => pick().prop_map(|lease| Call::Extend { lease }),
            3 => retry(),
            1 => pick().prop_map(|batch| Call::Cancel { batch }),
            1 => pick().prop_map(|batch| Call::Finish { batch }),
            1 => pick().prop_map(|batch| Call::FinishEarly { batch }),
            1 => prop_oneof![delete(), undelete(), pick().prop_map(|batch| Call::Archive { batch })],
        ]
        .boxed()
    };
    let leases_run_out = || one(Just(Op::Advance { by: LEASE }));
    let round = prop_oneof![
        5 => committed(call()),
        6 => straddle(call(), repeat(committed(call()), 1..=2)),
        2 => chain(vec![leases_run_out(), straddle(claim(), committed(answer()))]),
        2 => chain(vec![leases_run_out(), straddle(answer(), committed(claim()))]),
        1 => stale(committed(call())),
        1 => straddle(call(), sweep()),
        1 => chain(vec![prop_oneof![stale(hold()), straddle(call(), hold())].boxed(), committed(retry().boxed()), one(Just(Op::Release))]),
    ];
    let work = chain(vec![start.boxed(), committed(claim()), repeat(round.boxed(), 3..=6)]);
    // The first step creates the week.
    chain(vec![steps(), repeat(work, 1..=2)])
}

fn sweep() -> Phrase<Call> {
    let sweep = |(sweeper, die)| Op::Sweep { sweeper, pause: Pause::Nowhere, handler_fails: die == 0 };
    one((0..SWEEPERS, 0..5).prop_map(sweep))
}

/// The first sweeper pauses in a turn, and after what happens `meanwhile` it resumes or dies.
fn sweep_around(pause: Pause, meanwhile: Phrase<Call>) -> Phrase<Call> {
    let end = prop_oneof![2 => Just(Op::ResumeSweeper { sweeper: 0 }), 1 => Just(Op::KillSweeper { sweeper: 0 })];
    chain(vec![one(Just(Op::Sweep { sweeper: 0, pause, handler_fails: false })), meanwhile, one(end)])
}

fn rival_sweep() -> Phrase<Call> {
    one(Just(Op::Sweep { sweeper: 1, pause: Pause::Nowhere, handler_fails: false }))
}

fn sweep_race() -> Phrase<Call> {
    let enqueue = || owner().prop_map(|key| Call::Enqueue { key });
    let miscount = (owner(), any::<bool>()).prop_map(|(owner, loses_row)| Call::Miscount { owner, loses_row });
    let work = committed(prop_oneof![4 => delete(), 1 => enqueue(), 2 => miscount].boxed());
    let call =
        || prop_oneof![3 => Call::risky(), 2 => upload(), 2 => delete(), 2 => undelete(), 1 => enqueue()].boxed();
    let intruder = prop_oneof![4 => committed(call()), 3 => hold(), 2 => rival_sweep(), 1 => steps()].boxed();
    let contest = prop_oneof![
        3 => sweep_around(Pause::BeforeCommit, repeat(intruder.clone(), 1..=2)),
        1 => sweep_around(Pause::InCallback(1), repeat(intruder, 1..=2)),
        3 => straddle(call(), sweep()),
        2 => chain(vec![hold(), sweep(), one(Just(Op::Release))]),
        2 => chain(vec![steps(), sweep()]),
        1 => paused(sweep()),
        1 => stale(sweep()),
    ];
    let deleted_under_a_writer = straddle(Call::risky(), chain(vec![committed(delete()), sweep()]));
    let rival_delivery = chain(vec![committed(enqueue().boxed()), sweep_around(Pause::InCallback(1), rival_sweep())]);
    let window_ends = straddle(undelete(), chain(vec![one(Just(Op::Advance { by: DAY })), sweep()]));
    let counting_writer = prop_oneof![upload(), Call::risky()].boxed();
    let writers_behind =
        chain(vec![work.clone(), sweep_around(Pause::BeforeCommit, repeat(committed(counting_writer), 2..=2))]);
    prop_oneof![6 => chain(vec![work, contest.boxed()]), 1 => deleted_under_a_writer, 1 => chain(vec![committed(delete()), window_ends]), 1 => rival_delivery, 1 => writers_behind].boxed()
}
