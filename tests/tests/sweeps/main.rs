//! The sweeper, declared sweeps and the outbox.

mod cascades;
mod daemon;
mod declared;
mod holds;
mod keys;
mod kinds;
mod objects;
mod outbox;
mod support;
