//! The mechanism of a G/M/P scheduler.
