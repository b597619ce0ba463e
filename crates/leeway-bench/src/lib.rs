//! Benchmarks of tower-leeway beside other libraries. Each has a binary in `src/bin`.

pub mod simulation;
