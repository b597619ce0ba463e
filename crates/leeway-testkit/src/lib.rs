//! Simulated rate-limited API providers.
