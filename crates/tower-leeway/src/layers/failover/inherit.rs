//! Carries what is known of the providers over to a layer with new settings.

use super::{Provider, ProviderFailoverLayer};
use crate::util::digest::Digest;

impl ProviderFailoverLayer {
    pub(crate) fn inherit(&mut self, previous: &Self) {
        self.issuers = previous.issuers.clone();
        // A session is kept as a provider's place in the list.
        let name = |provider: &Provider| provider.name.clone();
        if self
            .providers()
            .map(name)
            .eq(previous.providers().map(name))
        {
            self.affinities = previous.affinities.clone();
        }
        // The identity covers the key, so a provider that was set aside for a bad one is taken back.
        let identity = |provider: &Provider| {
            Digest::of("provider", |digester| provider.hash_identity(digester))
        };
        let mut members = self.members.to_vec();
        for new in &mut members {
            let mut known = previous.members.iter();
            let Some(old) = known.find(|old| identity(&old.provider) == identity(&new.provider))
            else {
                continue;
            };
            new.cooldowns = old.cooldowns.clone();
            if new.provider.translates == old.provider.translates {
                new.known_adjustments = old.known_adjustments.clone();
            }
            new.headroom = old.headroom.clone();
            if self.breaker == previous.breaker {
                new.health = old.health.clone();
            }
        }
        self.members = members.into();
    }
}
