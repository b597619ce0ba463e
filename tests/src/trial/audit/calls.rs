//! The promises about each call.

use std::collections::BTreeSet;

use tower_leeway::Source;

use super::{Breaches, Evidence, Promise, Sent, require};
use crate::trial::upstream::HOSTS;
use crate::{Call, Ending, Kind, Part, Trial};

const MAX_PROVIDERS: usize = 3;

impl Evidence<'_> {
    pub(super) fn check_sends(&self, call: &Call, sends: &[Sent], found: &mut Breaches) {
        let setup = &self.trial.setup;
        let cap = if call.kind == Kind::Upload {
            1
        } else {
            setup.max_attempts as usize
        };
        let hosts: BTreeSet<_> = sends.iter().map(|sent| sent.host).collect();
        require!(found, AttemptCap, sends.len() <= cap, "over {cap} sends");
        require!(
            found,
            AttemptCap,
            hosts.len() <= MAX_PROVIDERS,
            "too many providers"
        );

        let acted = sends.iter().position(Sent::may_have_acted);
        if let Some(first) = acted.filter(|_| !call.is_repeatable(setup.profile)) {
            let is_covered =
                |later: &Sent| call.kind == Kind::KeyedJob && later.host == sends[first].host;
            require!(
                found,
                NoUnsafeRepeat,
                sends[first + 1..].iter().all(is_covered),
                "sent again"
            );
        }

        for Sent { host, request } in sends {
            require!(
                found,
                IntactRequest,
                request.body == call.payload(),
                "sent {:?}",
                request.body
            );
            let own = match *host {
                "a" => format!("secret-a-{}", call.tenant),
                host => format!("secret-{host}"),
            };
            let values = request
                .headers
                .values()
                .map(|value| value.to_str().unwrap());
            let head = values.fold(request.uri.to_string(), |head, value| head + " " + value);
            let only_own = head.contains(&own) && !head.replace(&own, "").contains("secret");
            require!(found, Credentials, only_own, "{host} got {head}");
        }
    }

    pub(super) fn check_ending(
        &self,
        number: usize,
        ending: &Ending,
        sends: &[Vec<Sent>],
        found: &mut Breaches,
    ) {
        let Trial { calls, setup, .. } = self.trial;
        let call = &calls[number];
        let shown = match ending {
            // A provider's echo of the request rightly has the key in it.
            Ending::Answered {
                report,
                answers: Some(_),
                ..
            } => format!("{report:?}"),
            ending => format!("{ending:?}"),
        };
        require!(
            found,
            Credentials,
            !shown.contains("secret"),
            "the caller was shown a secret"
        );
        let Ending::Answered {
            report,
            answers,
            body,
            ..
        } = ending
        else {
            return;
        };
        let reported = report
            .attempts()
            .iter()
            .filter(|attempt| attempt.was_sent())
            .count();
        // No layer can tell whether a request that it gave up inside a `Buffer` had left.
        let unknowable = self.layers.buffer_log.of(number).dropped;
        let seen = sends[number].len();
        require!(
            found,
            TrueReport,
            (seen..=seen + unknowable).contains(&reported),
            "{reported} sends were reported"
        );

        if let Some(other) = answers.filter(|other| *other != number) {
            // Beneath the failover layer, tenants' requests to a provider with its own key are one.
            let same_key = calls[other].tenant == call.tenant
                || (self.trial.has_under(Part::Cache, &[Part::Failover])
                    && sends[other].iter().any(|sent| sent.host != HOSTS[0]));
            let same_request = (calls[other].kind, calls[other].topic) == (call.kind, call.topic);
            // A stream is never shared, though the rejection of a request for one may be.
            let is_stream = call.kind == Kind::Stream && ending.is_success();
            let is_twin =
                same_request && same_key && call.is_shareable(setup.profile) && !is_stream;
            let is_marked = matches!(report.source(), Source::Cached | Source::Shared);
            require!(
                found,
                RightReply,
                is_twin && is_marked,
                "it got the reply to call {other}"
            );
        }
        let Some(body) = body.as_ref().ok().filter(|_| ending.is_success()) else {
            return;
        };
        match answers {
            Some(_) if call.kind == Kind::Stream => {
                let once = |text| body.matches(text).count() == 1;
                require!(
                    found,
                    RightReply,
                    once("assistant") && once("[DONE]"),
                    "a mangled stream"
                );
            }
            Some(_) => {
                let is_whole = serde_json::from_str::<serde_json::Value>(body).is_ok();
                require!(found, RightReply, is_whole, "a mangled body");
            }
            None => found.push((
                Promise::RightReply,
                "a cut reply passed for a whole one".into(),
            )),
        }
    }
}
