//! The sweeper, declared sweeps and the outbox.

mod by_hand;
mod cascades;
mod clock;
mod daemon;
mod declared;
mod grace;
mod holds;
mod keys;
mod kinds;
mod objects;
mod outbox;
mod sessions;
mod side_effects;
mod silence;
mod support;
