//! The step that follows from what the registry and the catalog show. Nothing here does I/O.

use super::{Candidate, Confirmation};
use crate::model::{BucketState, Held, Step};
use crate::provision::detached_by_hand;
use crate::registry::{Placement, Stage};

/// What to do with a bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Nothing,
    Keep(Held),
    Claim,
    /// Seal a table whose fence already stands.
    Seal,
    Confirm,
    Export,
    Detach,
    BeginGrace,
    /// Lift a seal that would otherwise stand for as long as the bucket is kept.
    Unseal,
    Drop,
    /// Lift the seal and the fence. The reason is given if the registry will not show it afterwards.
    Restore(Option<Held>),
}

impl Next {
    pub fn step(&self) -> Step {
        match self {
            Self::Nothing | Self::Keep(_) | Self::Claim | Self::Seal => Step::Claim,
            Self::Confirm => Step::Confirm,
            Self::Export => Step::Export,
            Self::Detach => Step::Detach,
            Self::BeginGrace | Self::Unseal => Step::Unseal,
            Self::Drop => Step::Drop,
            Self::Restore(_) => Step::Restore,
        }
    }
}

/// `enabled` is the family's flag.
pub(crate) fn decide(candidate: &Candidate, enabled: bool) -> Next {
    match (candidate.seen.state, &candidate.seen.placement) {
        (BucketState::Retired | BucketState::Missing, _) | (_, Placement::Rebound) => Next::Nothing,
        (BucketState::Active, _) => before_fence(candidate, enabled),
        (BucketState::Retiring, placement) => {
            let held = match after_fence(candidate) {
                Next::Keep(grace @ Held::Grace(_)) => grace,
                _ if !enabled => Held::StandingFence,
                Next::Keep(held) => held,
                next => return next,
            };
            let can_alter = matches!(placement, Placement::Attached | Placement::Detached | Placement::DetachedByHand);
            if candidate.seen.seal.is_some() && can_alter { Next::Unseal } else { Next::Keep(held) }
        }
    }
}

fn before_fence(candidate: &Candidate, enabled: bool) -> Next {
    let seen = &candidate.seen;
    // As after a family was forgotten in the middle of a retirement.
    if seen.seal.is_some() && seen.placement == Placement::Attached {
        return Next::Restore(None);
    }
    if seen.now < seen.live.expires_at {
        return Next::Nothing;
    }
    let by_hand = (seen.placement == Placement::DetachedByHand).then(|| detached_by_hand(&seen.bucket.table));
    seen.hold_or_promise()
        .or((!enabled).then_some(Held::Flag))
        .or_else(|| candidate.unfit.clone())
        .or_else(|| by_hand.map(Held::Obstacle))
        .or_else(|| candidate.obstacle())
        .map_or(Next::Claim, Next::Keep)
}

fn after_fence(candidate: &Candidate) -> Next {
    let (seen, detached) = (&candidate.seen, candidate.seen.placement == Placement::Detached);
    match seen.placement {
        // There is no way back from a pending detach but through its end.
        Placement::Pending => return Next::Detach,
        Placement::DetachedByHand => return Next::Restore(None),
        Placement::Attached | Placement::Detached => {}
        // Only its bucket is left to close.
        _ => return candidate.unfit.clone().map_or(Next::Drop, Next::Keep),
    }
    if seen.hold_or_promise().is_some() {
        return Next::Restore(None);
    }
    if let Some(until) = seen.grace_ahead().filter(|_| detached && seen.stage == Some(Stage::Grace)) {
        return if seen.seal.is_some() { Next::BeginGrace } else { Next::Keep(Held::Grace(until)) };
    }
    if let Some(held) = candidate.unfit.clone() {
        return Next::Keep(held);
    }
    match (candidate.obstacle(), candidate.confirmation()) {
        (Some(held), _) => Next::Restore(Some(held)),
        (_, Some(Confirmation::Needed(held))) => Next::Restore(Some(held.clone())),
        _ if seen.seal.is_none() => Next::Seal,
        (_, None) => Next::Confirm,
        _ if seen.grace_ahead().is_some() && detached => Next::BeginGrace,
        _ if seen.grace_ahead().is_some() => Next::Detach,
        _ if candidate.needs_export && seen.export.is_none() => Next::Export,
        (_, Some(Confirmation::Clear)) if !detached && candidate.layout.concurrent_detach => Next::Detach,
        _ => Next::Drop,
    }
}
