//! The engine through its library interface, on a clock that the tests move.

mod admission;
mod fixture;
mod guards;
mod layout;
mod migrations;
mod operator;
mod retirement;
mod ticks;
