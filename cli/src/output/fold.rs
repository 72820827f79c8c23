//! Folding long runs of like items, so that 5,000 buckets fit on a screen.

use std::mem::discriminant;

use pgretire::Held;

/// A shorter run would not be much shorter folded.
const SHORTEST_FOLDED: usize = 5;

pub enum Folded<'a, T> {
    One(&'a T),
    /// The middle of a run. Its first and last items stand before and after it.
    More(&'a [T]),
}

pub fn fold<T>(items: &[T], alike: impl FnMut(&T, &T) -> bool) -> Vec<Folded<'_, T>> {
    let mut folded = Vec::new();
    for run in items.chunk_by(alike) {
        match run {
            [first, middle @ .., last] if run.len() >= SHORTEST_FOLDED => {
                folded.extend([Folded::One(first), Folded::More(middle), Folded::One(last)]);
            }
            _ => folded.extend(run.iter().map(Folded::One)),
        }
    }
    folded
}

/// Whether two buckets are held for one reason, if not until one date.
pub fn same_reason(a: &Held, b: &Held) -> bool {
    match a {
        Held::KeepUntil(_) | Held::Grace(_) => discriminant(a) == discriminant(b),
        _ => a == b,
    }
}
