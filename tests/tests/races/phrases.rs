//! The part of the generator that all tests share.
//!
//! Uniformly random operations seldom meet in the few moments that matter, so a history is made of
//! short phrases, most of which put somebody inside a window of a retirement.

use std::fmt::Debug;
use std::ops::{Range, RangeInclusive};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::calendar::{DAY, Expiry, HOUR, WEEK};
use crate::history::{BEAT, Deployment, ENGINES, Level, Op, Pause, Rule, WRITERS};

pub type Phrase<Call> = BoxedStrategy<Vec<Op<Call>>>;

/// What a test's writers do.
pub trait Vocabulary: Clone + Debug + 'static {
    /// How many steps it takes to retire a week in all families.
    const STEPS: usize;

    /// Any call.
    fn any() -> BoxedStrategy<Self>;
    /// A call that makes something depend on the week in focus.
    fn risky() -> BoxedStrategy<Self>;
    /// A call that shows whether the rows of the week in focus are in sight.
    fn probe() -> BoxedStrategy<Self>;
    /// Calls that, one after another, leave something in the current week.
    fn story() -> BoxedStrategy<Vec<Self>>;
}

pub fn expiry() -> impl Strategy<Value = Expiry> {
    prop_oneof![7 => Just(Expiry::Short), 1 => Just(Expiry::Long)]
}

fn level() -> impl Strategy<Value = Level> {
    select(&[Level::ReadCommitted, Level::ReadCommitted, Level::RepeatableRead, Level::Serializable][..])
}

/// Mostly the same one, since each costs two connections.
fn engine() -> impl Strategy<Value = usize> {
    prop_oneof![6 => Just(0), 2 => Just(1), 1 => Just(2)]
}

fn week() -> impl Strategy<Value = i64> {
    prop_oneof![12 => Just(0), 1 => Just(-1), 1 => Just(1)]
}

fn step<C>(engine: usize) -> Op<C> {
    Op::Step { engine, pause: Pause::Nowhere }
}

pub fn one<C: Vocabulary>(op: impl Strategy<Value = Op<C>> + 'static) -> Phrase<C> {
    op.prop_map(|op| vec![op]).boxed()
}

pub fn chain<C: Vocabulary>(phrases: Vec<Phrase<C>>) -> Phrase<C> {
    phrases.prop_map(|phrases| phrases.concat()).boxed()
}

pub fn repeat<C: Vocabulary>(phrase: Phrase<C>, times: RangeInclusive<usize>) -> Phrase<C> {
    vec(phrase, times).prop_map(|phrases| phrases.concat()).boxed()
}

pub fn committed<C: Vocabulary>(call: BoxedStrategy<C>) -> Phrase<C> {
    one((0..WRITERS, level(), call).prop_map(|(writer, level, call)| Op::CallAndCommit { writer, level, call }))
}

pub fn story<C: Vocabulary>() -> Phrase<C> {
    let commit = |call| Op::CallAndCommit { writer: 0, level: Level::ReadCommitted, call };
    C::story().prop_map(move |calls| calls.into_iter().map(commit).collect()).boxed()
}

pub fn steps<C: Vocabulary>() -> Phrase<C> {
    (engine(), 1..=3_usize).prop_map(|(engine, times)| vec![step(engine); times]).boxed()
}

/// The next step finds a week due by an hour, due that very second, or a second short of it.
pub fn to_due<C: Vocabulary>() -> Phrase<C> {
    let past = prop_oneof![6 => Just(HOUR), 1 => Just(-BEAT), 1 => Just(-BEAT - 1)];
    one((expiry(), past).prop_map(|(under, past)| Op::AdvanceToDue { under, past }))
}

pub fn hold<C: Vocabulary>() -> Phrase<C> {
    one((proptest::option::weighted(0.7, 0..2_usize), week()).prop_map(|(family, week)| Op::Hold { family, week }))
}

fn restore<C: Vocabulary>() -> Phrase<C> {
    one((0..2_usize, week()).prop_map(|(family, week)| Op::Restore { family, week }))
}

/// An engine gets other settings, and usually steps under them.
fn deploy<C: Vocabulary>() -> Phrase<C> {
    let with = (select(&[Expiry::Short, Expiry::Long][..]), [0..3, 0..3], any::<bool>()).prop_map(
        |(expiry, flags, patient)| Deployment { expiry, flags: flags.map(|die| die > 0), patient, lacks: None },
    );
    (0..ENGINES, with, 0..4)
        .prop_map(|(engine, with, die)| {
            [Op::Deploy { engine, with }].into_iter().chain((die > 0).then(|| step(engine))).collect()
        })
        .boxed()
}

/// An engine that was given fewer rules than the others tries to retire, wherever they have got to.
fn weak_engine<C: Vocabulary>() -> Phrase<C> {
    let engine = ENGINES - 1;
    let calls = [step(engine), Op::Tick { engine }, Op::RunOnce { engine, pause: Pause::Nowhere }];
    (select(&[Rule::Guard, Rule::Grace][..]), select(calls.to_vec()))
        .prop_map(move |(rule, call)| {
            vec![Op::Deploy { engine, with: Deployment { lacks: Some(rule), ..Deployment::first(engine) } }, call]
        })
        .boxed()
}

/// A transaction makes a call, stays open over what happens `meanwhile`, and ends.
pub fn straddle<C: Vocabulary>(call: BoxedStrategy<C>, meanwhile: Phrase<C>) -> Phrase<C> {
    (0..WRITERS, level(), call, meanwhile, 0..6)
        .prop_map(|(writer, level, call, meanwhile, die)| {
            let end = if die > 0 { Op::Commit { writer } } else { Op::Rollback { writer } };
            [vec![Op::Call { writer, level, call }], meanwhile, vec![end]].concat()
        })
        .boxed()
}

/// A transaction takes its snapshot before what happens `meanwhile`, and makes its call after.
pub fn stale<C: Vocabulary>(meanwhile: Phrase<C>) -> Phrase<C> {
    (0..WRITERS, select(&[Level::RepeatableRead, Level::Serializable][..]), meanwhile, C::risky())
        .prop_map(|(writer, level, meanwhile, call)| {
            [vec![Op::Begin { writer, level }], meanwhile, vec![Op::CallAndCommit { writer, level, call }]].concat()
        })
        .boxed()
}

/// An engine pauses inside a step, and after what happens `meanwhile` it resumes or dies.
pub fn paused<C: Vocabulary>(meanwhile: Phrase<C>) -> Phrase<C> {
    let pause =
        prop_oneof![4 => Just(Pause::BeforeCommit), 2 => Just(Pause::InCallback(1)), 1 => Just(Pause::InCallback(2))];
    (engine(), pause, meanwhile, 0..5)
        .prop_map(|(engine, pause, meanwhile, die)| {
            let end = if die > 0 { Op::Resume { engine } } else { Op::Kill { engine } };
            [vec![Op::Step { engine, pause }], meanwhile, vec![end]].concat()
        })
        .boxed()
}

/// Any one operation of a writer, an engine or the clock.
fn stray<C: Vocabulary>() -> Phrase<C> {
    one(prop_oneof![
        3 => (0..WRITERS, level(), C::any()).prop_map(|(writer, level, call)| Op::Call { writer, level, call }),
        2 => (0..WRITERS).prop_map(|writer| Op::Commit { writer }),
        2 => engine().prop_map(|engine| Op::Tick { engine }),
        1 => engine().prop_map(|engine| Op::RunOnce { engine, pause: Pause::Nowhere }),
        1 => engine().prop_map(|engine| Op::Kill { engine }),
        2 => (1..5 * DAY).prop_map(|by| Op::Advance { by }),
        2 => Just(Op::Release),
    ])
}

/// Somebody gets in the way of a retirement.
pub fn race<C: Vocabulary>() -> Phrase<C> {
    let risky = || committed(C::risky());
    let rival = || one((0..ENGINES).prop_map(step));
    let kill = || one(engine().prop_map(|engine| Op::Kill { engine }));
    let intruder = || prop_oneof![5 => risky(), 3 => hold(), 1 => restore(), 2 => rival(), 1 => stray()].boxed();
    let while_open = prop_oneof![
        4 => steps(),
        1 => chain(vec![steps(), intruder()]),
        1 => chain(vec![steps(), kill()]),
        1 => chain(vec![to_due(), steps()]),
    ];
    // The engine has looked and found nobody, and only then is the transaction opened.
    let behind_its_back = (engine(), 0..WRITERS, level(), C::risky()).prop_map(|(engine, writer, level, call)| {
        let pause = Pause::InCallback(1);
        vec![Op::Step { engine, pause }, Op::Call { writer, level, call }, Op::Resume { engine }, Op::Commit { writer }]
    });
    prop_oneof![
        6 => straddle(C::risky(), while_open.boxed()),
        8 => paused(repeat(intruder(), 1..=2)),
        2 => behind_its_back,
        2 => stale(steps()),
        3 => risky(),
        2 => chain(vec![prop_oneof![hold(), restore()].boxed(), steps()]),
        1 => committed(C::any()),
        2 => stray(),
        2 => deploy(),
        2 => weak_engine(),
    ]
    .boxed()
}

/// One engine takes a week that has just come due to the very step at which somebody meets it.
fn ambush<C: Vocabulary>(grace: bool) -> Phrase<C> {
    let headway = |times: Range<usize>| times.prop_map(|times| vec![step(0); times]).boxed();
    let (to_fence, to_detach) = (0..C::STEPS / 4, 1..C::STEPS * 3 / 4 + 1);
    let risky = || committed(C::risky());
    let inside = |pause, meanwhile| {
        chain(vec![one(Just(Op::Step { engine: 0, pause })), meanwhile, one(Just(Op::Resume { engine: 0 }))])
    };
    let to_drop = || {
        let wait = one(select(&[DAY, 2 * DAY, 2 * DAY][..]).prop_map(|by| Op::Advance { by }));
        let past_grace = chain(vec![one(Just(Op::Tick { engine: 0 })), wait, headway(0..3)]);
        if grace { past_grace } else { headway(C::STEPS * 3 / 4..C::STEPS) }
    };
    let at_every_step = || repeat(chain(vec![committed(C::probe()), one(Just(step(0)))]), 0..=3);
    let any_engine = one((0..ENGINES).prop_map(step));
    prop_oneof![
        3 => chain(vec![headway(to_fence.clone()), straddle(C::risky(), one(Just(step(0)))), at_every_step()]),
        4 => chain(vec![headway(to_fence.clone()), inside(Pause::InCallback(1), risky()), at_every_step()]),
        3 => chain(vec![headway(to_fence), inside(Pause::BeforeCommit, repeat(risky(), 2..=3))]),
        2 => chain(vec![headway(to_detach.clone()), weak_engine(), risky(), repeat(any_engine.clone(), 0..=1), at_every_step()]),
        2 => chain(vec![headway(to_detach.clone()), straddle(C::risky(), any_engine)]),
        2 => chain(vec![headway(to_detach), prop_oneof![risky(), restore()].boxed()]),
        2 => chain(vec![to_drop(), inside(Pause::BeforeCommit, hold())]),
        2 => chain(vec![to_drop(), inside(Pause::InCallback(1), prop_oneof![risky(), hold()].boxed())]),
    ]
    .boxed()
}

/// Three weeks come due at once. A run takes the first alone and the others as a group, and somebody meets it there.
fn backlog<C: Vocabulary>() -> Phrase<C> {
    let next_week = || chain(vec![one(Just(Op::Advance { by: WEEK })), story()]);
    let run = || one(Just(Op::RunOnce { engine: 0, pause: Pause::Nowhere }));
    let intruder = || prop_oneof![5 => committed(C::risky()), 4 => hold(), 1 => restore(), 1 => steps()].boxed();
    // Each family asks about a week before each of its steps.
    let paused_run = one((prop_oneof![3 => Just(0), 1 => Just(-1)], 1..=C::STEPS as u8)
        .prop_map(|(week, nth)| Op::RunOnce { engine: 0, pause: Pause::AtWeek { week, nth } }));
    let further = prop_oneof![3 => Just(Vec::new()), 1 => Just(vec![Op::ResumeUntilCommit { engine: 0 }])].boxed();
    let end = prop_oneof![4 => Just(Op::Resume { engine: 0 }), 1 => Just(Op::Kill { engine: 0 })];
    let after_first_look = one(Just(Op::RunOnce { engine: 0, pause: Pause::AtWeek { week: 0, nth: 1 } }));
    let contest = prop_oneof![
        4 => chain(vec![after_first_look, repeat(committed(C::risky()), 2..=2), one(Just(Op::Resume { engine: 0 }))]),
        8 => chain(vec![paused_run, further, repeat(intruder(), 1..=2), one(end)]),
        3 => straddle(C::risky(), run()),
        2 => chain(vec![intruder(), run()]),
        1 => stale(run()),
    ];
    // The step creates the third week.
    chain(vec![next_week(), one(Just(step(0))), next_week(), to_due(), contest.boxed()])
}

/// Up to three times: fills the current week, lets it come due, takes its retirement some of the way,
/// and makes `trouble`. With a `grace`, it takes time and more steps to reach a drop.
pub fn around<C: Vocabulary>(trouble: Phrase<C>, grace: bool) -> Phrase<C> {
    let nothing = || Just(Vec::new());
    let lingering = (level(), C::story())
        .prop_map(|(level, mut calls)| vec![Op::Call { writer: 0, level, call: calls.swap_remove(0) }]);
    let early = prop_oneof![12 => nothing(), 2 => deploy(), 1 => stray(), 1 => lingering].boxed();
    let headway = (0..C::STEPS).prop_map(|times| vec![step(0); times]).boxed();
    let opening = prop_oneof![
        3 => chain(vec![to_due(), ambush(grace)]),
        3 => chain(vec![to_due(), headway, trouble.clone()]),
        2 => backlog(),
    ];
    let tick = || Op::Tick { engine: 0 };
    let aftermath = prop_oneof![
        2 => nothing(),
        2 => Just(vec![tick(), Op::Release, tick()]),
        1 => chain(vec![Just(vec![tick(); 2]).boxed(), committed(C::risky())]),
    ];
    let round = vec![repeat(story(), 1..=2), early, opening.boxed(), repeat(trouble, 0..=2), aftermath.boxed()];
    repeat(chain(round), 1..=3)
}
