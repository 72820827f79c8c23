//! pgretire.
