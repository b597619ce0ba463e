//! Small trials for any stack. Beyond the audit, each says which calls the layers present must save.

use leeway_testkit::{Dialect, Quota};
use tower_leeway::{Priority, Profile};

use crate::{Audit, Call, Cancel, Ending, Fault, Kind, Part, Setup, Trial, ms, secs};

/// A stack to put through the scenarios.
pub struct Subject<'a> {
    /// Its layers, outermost first.
    pub order: &'a [Part],
    /// Builds it and runs a trial, as [`Trial::run`] does.
    pub run: &'a dyn Fn(&Trial) -> Audit,
}

impl std::fmt::Debug for Subject<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.order.fmt(f)
    }
}

impl<'a> Subject<'a> {
    /// The stack of these layers, with its type erased after each.
    pub fn erased(order: &'a [Part]) -> Self {
        Self {
            order,
            run: &Trial::run,
        }
    }

    fn trial(&self, setup: Setup, calls: impl IntoIterator<Item = Call>) -> Trial {
        Trial {
            order: self.order.into(),
            setup,
            calls: calls.into_iter().collect(),
        }
    }

    #[track_caller]
    fn audit(&self, setup: Setup, calls: impl IntoIterator<Item = Call>) -> Audit {
        (self.run)(&self.trial(setup, calls)).passed()
    }

    fn has(&self, part: Part) -> bool {
        self.trial(Setup::default(), []).has(part)
    }

    /// A call that meets `fault` once is sent again, and succeeds, if any layer can send again.
    #[track_caller]
    fn survives(&self, profile: Profile, kind: Kind, fault: Fault) {
        let audit = self.audit(
            Setup {
                profile,
                ..Setup::default()
            },
            [Call::new(kind, 0).meeting([fault])],
        );
        let resends = usize::from(self.has(Part::Retry) || self.has(Part::Failover));
        audit.expect(audit.successes() == resends && audit.sends == [1 + resends]);
    }

    /// Every scenario.
    pub fn all(&self) {
        self.rate_limits();
        self.server_errors();
        self.transport_errors();
        self.duplicates();
        self.streams();
        self.budgets();
        self.cancellation();
    }

    /// 429s, passing and lasting, and a crowd at a tight quota.
    pub fn rate_limits(&self) {
        self.survives(Profile::Generic, Kind::Job, Fault::Limited(1));
        self.survives(Profile::Llm, Kind::Prompt, Fault::Status(429));
        let lasting = [
            Fault::Limited(1),
            Fault::Limited(1_000_000),
            Fault::NoCredit,
        ];
        for fault in lasting {
            let audit = self.audit(
                Setup::default(),
                [Call::new(Kind::Prompt, 0).meeting([fault; 20])],
            );
            audit.expect(audit.successes() == 0);
        }
        let providers = [(); 4].map(|()| (Dialect::OpenAi, vec![Quota::per_second(3)]));
        let setup = Setup {
            providers,
            ceiling: 4,
            ..Setup::default()
        };
        let audit = self.audit(setup, (0..12).map(|topic| Call::new(Kind::Prompt, topic)));
        audit.expect(audit.successes() == 12 || !(self.has(Part::Rate) && self.has(Part::Retry)));
    }

    /// 5xx, passing and lasting, on calls that may and may not be repeated.
    pub fn server_errors(&self) {
        self.survives(Profile::Llm, Kind::Prompt, Fault::Status(503));
        self.survives(Profile::Generic, Kind::Lookup, Fault::EndlessError);
        let kinds = [Kind::Lookup, Kind::Job, Kind::KeyedJob, Kind::Upload];
        let calls = kinds.map(|kind| Call::new(kind, 0).meeting([Fault::Status(500); 20]));
        let audit = self.audit(
            Setup {
                profile: Profile::Generic,
                ..Setup::default()
            },
            calls,
        );
        audit.expect(audit.successes() == 0);
    }

    /// Refused connections, resets and hangs.
    pub fn transport_errors(&self) {
        self.survives(Profile::Generic, Kind::Job, Fault::Refused);
        self.survives(Profile::Llm, Kind::Prompt, Fault::Reset);
        let job = Call::new(Kind::Job, 0).meeting([Fault::Reset]);
        let hung = (0..4).map(|topic| Call::new(Kind::Lookup, topic).meeting([Fault::Hang; 20]));
        let hurried = Call {
            deadline: Some(secs(1)),
            start: ms(50),
            ..Call::new(Kind::Prompt, 0)
        };
        let calls = [job, hurried].into_iter().chain(hung);
        let audit = self.audit(
            Setup {
                profile: Profile::Generic,
                ..Setup::default()
            },
            calls,
        );
        audit.expect(!audit.endings[0].is_success() && audit.sends[0] == 1);
    }

    /// Identical calls from two tenants, together and a little later.
    pub fn duplicates(&self) {
        let call = |n: usize| Call {
            tenant: n % 2,
            start: ms(n as u64 / 6 * 2000),
            ..Call::new(Kind::Lookup, 0)
        };
        let audit = self.audit(Setup::default(), (0..8).map(call));
        let sends = if self.has(Part::Cache) { 2 } else { 8 };
        audit.expect(audit.successes() == 8 && audit.sends.iter().sum::<usize>() == sends);
    }

    /// More streams than slots, and streams that fail before and after their first content.
    pub fn streams(&self) {
        self.survives(Profile::Llm, Kind::Stream, Fault::ErrorEvent);
        let healthy = (0..5).map(|topic| Call::new(Kind::Stream, topic));
        let broken = [Fault::CutStream, Fault::ShortStream, Fault::StalledStream]
            .map(|fault| Call::new(Kind::Stream, 0).meeting([fault]));
        let audit = self.audit(Setup::default(), healthy.chain(broken));
        audit.expect(audit.successes() == 5 && audit.sends == [1; 8]);
    }

    /// More calls than a run's budget allows.
    pub fn budgets(&self) {
        let setup = Setup {
            run_calls: 3,
            ..Setup::default()
        };
        let audit = self.audit(setup, (0..8).map(|topic| Call::new(Kind::Prompt, topic)));
        audit.expect(audit.successes() == if self.has(Part::Budget) { 3 } else { 8 });
    }

    /// A call that queues, fails and is sent again is dropped at each step in turn. The calls ahead
    /// of it, behind it and identical to it all succeed.
    pub fn cancellation(&self) {
        for kind in [Kind::Lookup, Kind::Stream] {
            for step in 0.. {
                let ahead = Call {
                    priority: Priority::URGENT,
                    ..Call::new(Kind::Prompt, 0)
                };
                let dropped = Call {
                    cancel: Cancel::AtStep(step),
                    start: ms(1),
                    ..Call::new(kind, 1)
                };
                let behind = [Call::new(kind, 1), Call::new(Kind::Prompt, 2)];
                let behind = behind.map(|call| Call {
                    start: ms(2),
                    ..call
                });
                let faults = Vec::from_iter(self.has(Part::Retry).then_some(Fault::Status(503)));
                let calls = [dropped.meeting(faults), ahead].into_iter().chain(behind);
                let audit = self.audit(
                    Setup {
                        slots: 1,
                        ..Setup::default()
                    },
                    calls,
                );
                audit.expect(audit.endings[1..].iter().all(Ending::is_success));
                if !matches!(audit.endings[0], Ending::Cancelled) {
                    audit.expect(step > 2 && audit.endings[0].is_success());
                    break;
                }
            }
        }
    }
}
