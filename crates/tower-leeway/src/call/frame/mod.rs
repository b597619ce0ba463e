//! The frame that every layer is written in.
//!
//! A layer's logic is a [`Step`]: an async function from an [`Outgoing`] request, through whatever
//! is [`Next`], to an [`Outcome`]. [`shell`] turns a step into a tower service, and [`wire`] turns
//! the inner service into a `Next`. The ready-made stack chains all the steps within one shell.

mod arrival;
mod classify;
mod context;
mod declare;
mod decompress;
mod departure;
mod outcome;
mod outgoing;
mod read_ahead;
mod refusal;
mod scope;
pub(crate) mod shell;
mod stream_error;
mod usage;
mod wire;

pub(crate) use self::decompress::decompress;
pub use context::CallContext;
pub(crate) use declare::{inner_accessors, service};
pub(crate) use outcome::{Classification, Exchange, Outcome, Reply, Resend};
pub(crate) use outgoing::{Outgoing, Repeat};
pub(crate) use refusal::Refusal;
pub use shell::ResponseFuture;
pub(crate) use wire::{FAR_PAST_USUAL, timed_out};

use super::Settings;
use super::observer::Watchlist;

pub(crate) trait Step: Send + Sync + 'static {
    fn run<N: Next>(
        &self,
        request: &mut Outgoing,
        next: &N,
    ) -> impl Future<Output = Outcome<N::Error>> + Send;

    /// Adds the settings of the layers that this one is made of.
    fn add_parts_settings(&self, _: &mut Settings) {}

    /// Has the layer's state, if it has any to show, appear in the monitor's snapshots.
    fn show_in(&self, _: &Watchlist) {}

    /// Tells the layer its stores before any call does, for the sake of its handles.
    fn attach(&self, _: &Settings) {}
}

pub(crate) trait Next: Sync {
    type Error: Send + 'static;

    /// Sends the request on. Its headers and extensions are gone afterwards, unless
    /// [`Outgoing::keep`] was called.
    fn send(&self, request: &mut Outgoing) -> impl Future<Output = Outcome<Self::Error>> + Send;
}

/// A step and what lies beneath it, as one `Next`.
pub(crate) struct Then<'a, S, N>(pub(crate) &'a S, pub(crate) N);

impl<S: Step, N: Next> Next for Then<'_, S, N> {
    type Error = N::Error;

    fn send(&self, request: &mut Outgoing) -> impl Future<Output = Outcome<N::Error>> + Send {
        self.0.run(request, &self.1)
    }
}

impl<N: Next> Next for &N {
    type Error = N::Error;

    fn send(&self, request: &mut Outgoing) -> impl Future<Output = Outcome<N::Error>> + Send {
        N::send(self, request)
    }
}
