//! The `pgretire` command.

fn main() {}
