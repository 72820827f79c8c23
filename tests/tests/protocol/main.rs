//! The steps of a retirement, as writers, readers, operators and other servers see them.

mod by_hand;
mod citus;
mod dumps;
mod fences;
mod gate;
mod grace;
mod groups;
mod last_partition;
mod newer_schema;
mod obstacles;
mod parent_guards;
mod round_trips;
mod rules;
mod seal;
mod site;
mod slow_guards;
mod subscribers;
mod visibility;
