//! Never silently stuck: whatever interrupts an engine, another finishes its work.

mod callbacks;
mod interruptions;
mod poolers;
mod replicas;
mod site;
mod victim;
