//! What an operator does, between an engine's steps and inside them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

pub const ZONES: [&str; 3] = ["UTC", "Asia/Tokyo", "America/Los_Angeles"];

#[derive(Clone, Debug)]
pub enum Op {
    Step,
    Run,
    /// The engine stops in a guard, with whatever locks its step has, until the act is done.
    StepAround(Act),
    Act(Act),
    /// A new process, with these settings.
    Deploy {
        zone: &'static str,
        retention: u32,
        grace: bool,
    },
    MoveClock {
        hours: i64,
    },
    Approve,
    /// Goes on in a copy of the database, perhaps without one table.
    DumpAndRestore {
        without: Option<usize>,
    },
}

/// Tables and rows are counted from the oldest.
#[derive(Clone, Debug)]
pub enum Act {
    /// With the next one, into the first or into a new table.
    Merge {
        table: usize,
        anew: bool,
    },
    /// The second half is left for `Attach`, unless it is `whole`.
    Split {
        table: usize,
        whole: bool,
    },
    /// An `impostor` takes the old name.
    Rename {
        table: usize,
        impostor: bool,
    },
    MoveToAnotherSchema {
        table: usize,
    },
    MoveToAnotherParent {
        table: usize,
    },
    Detach {
        table: usize,
        concurrently: bool,
    },
    /// The last table that the operator left detached.
    Attach,
    Drop {
        table: usize,
    },
    Hold {
        row: usize,
    },
    Release,
    Promise {
        row: usize,
        days: i64,
    },
}

fn act() -> impl Strategy<Value = Act> {
    let (table, row) = (|| 0..3_usize, || 0..6_usize);
    prop_oneof![
        4 => (table(), any::<bool>()).prop_map(|(table, anew)| Act::Merge { table, anew }),
        4 => (table(), any::<bool>()).prop_map(|(table, whole)| Act::Split { table, whole }),
        3 => (table(), any::<bool>()).prop_map(|(table, impostor)| Act::Rename { table, impostor }),
        1 => table().prop_map(|table| Act::MoveToAnotherSchema { table }),
        1 => table().prop_map(|table| Act::MoveToAnotherParent { table }),
        3 => (table(), any::<bool>()).prop_map(|(table, concurrently)| Act::Detach { table, concurrently }),
        3 => Just(Act::Attach),
        1 => table().prop_map(|table| Act::Drop { table }),
        4 => row().prop_map(|row| Act::Hold { row }),
        1 => Just(Act::Release),
        4 => (row(), 5..40_i64).prop_map(|(row, days)| Act::Promise { row, days }),
    ]
}

pub fn histories() -> BoxedStrategy<Vec<Op>> {
    let deploy = || {
        (select(&ZONES[..]), 1..5_u32, any::<bool>()).prop_map(|(zone, retention, grace)| Op::Deploy {
            zone,
            retention,
            grace,
        })
    };
    let op = prop_oneof![
        14 => Just(Op::Step),
        4 => Just(Op::Run),
        8 => act().prop_map(Op::StepAround),
        20 => act().prop_map(Op::Act),
        5 => deploy(),
        7 => prop_oneof![6 => 1..80_i64, 2 => -80..0_i64, 1 => select(&[-400, 400][..])].prop_map(|hours| Op::MoveClock { hours }),
        1 => Just(Op::Approve),
        1 => proptest::option::of(0..3_usize).prop_map(|without| Op::DumpAndRestore { without }),
    ];
    (deploy(), vec(act().prop_map(Op::Act), 0..4), 72..200_i64, vec(op, 8..28))
        .prop_map(|(deploy, acts, hours, ops)| {
            [vec![deploy, Op::Step], acts, vec![Op::MoveClock { hours }], ops].concat()
        })
        .boxed()
}
