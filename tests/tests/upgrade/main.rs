//! Upgrading a database that the last release has worked on. The release is the real command, which
//! `scripts/build-released` builds from history.

mod batches;
mod checksums;
mod gate;
mod mended;
mod migration;
mod released;
mod retirements;
mod still_running;
mod sweeps;
