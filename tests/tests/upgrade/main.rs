//! Upgrading a database that the last release has worked on. The release is the real command, which
//! `scripts/build-released` builds from history.

mod checksums;
mod released;
