//! The quotas of one origin, credential and model: one for each resource that the provider names.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderValue;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::Terms;
#[cfg(feature = "ceilings")]
use super::ceiling::Ceilings;
use super::pacer::Pacer;
use crate::Profile;
use crate::gate::Gate;
use crate::identity::{fingerprint, host_label};
use crate::quota::Quota;
use crate::step::Outgoing;

/// Resources past this many share the quota of unknown routes.
const MAX_RESOURCES: usize = 256;
/// Past this many path prefixes, they are all learned afresh.
const MAX_PREFIXES: usize = 4096;
/// Deeper segments of a path are not looked at.
const MAX_DEPTH: usize = 8;
const MAX_MODEL_CHARS: usize = 200;

type SharedGate = Arc<Gate<Pacer>>;

pub(super) struct Account {
    pub(super) host: String,
    pub(super) provider: Option<Arc<str>>,
    pub(super) model: Option<String>,
    terms: Terms,
    #[cfg(feature = "ceilings")]
    ceilings: Ceilings,
    /// The only gate until a resource is named, which most providers never do.
    first: SharedGate,
    has_resources: AtomicBool,
    routes: RwLock<Routes>,
}

struct Routes {
    resources: Vec<(HeaderValue, SharedGate)>,
    prefixes: HashMap<u64, Prefix>,
    /// For paths whose resource is not known.
    unknown: SharedGate,
}

/// The resource, by its index, of the paths seen under a prefix.
enum Prefix {
    /// They all go on in the same way, which says nothing of paths that do not.
    Once(usize),
    /// They fork here and agree, so a new path is expected to agree too.
    Always(usize),
    Mixed,
}

impl Account {
    pub(super) fn new(request: &Outgoing, terms: Terms) -> Self {
        #[cfg(feature = "ceilings")]
        let ceilings = Ceilings::new(terms.ceilings);
        let first = new_gate(
            terms,
            #[cfg(feature = "ceilings")]
            &ceilings,
        );
        let model = (request.profile() == Profile::Llm)
            .then(|| request.model())
            .flatten();
        Self {
            host: host_label(&request.head.uri).to_owned(),
            provider: request.leg.provider.clone(),
            model: model.map(|model| model.chars().take(MAX_MODEL_CHARS).collect()),
            terms,
            #[cfg(feature = "ceilings")]
            ceilings,
            has_resources: AtomicBool::new(false),
            routes: RwLock::new(Routes {
                resources: Vec::new(),
                prefixes: HashMap::new(),
                unknown: first.clone(),
            }),
            first,
        }
    }

    pub(super) fn gate_for(&self, path: &str) -> SharedGate {
        match self.has_resources.load(Ordering::Acquire) {
            true => self.routes.read().gate_for(path).clone(),
            false => self.first.clone(),
        }
    }

    /// The gate for `path`, if that is no longer `tried`. A call that has been `admitted` moves
    /// only to a resource that is known to be its own.
    pub(super) fn better_gate(
        &self,
        path: &str,
        tried: &SharedGate,
        admitted: bool,
    ) -> Option<SharedGate> {
        if !self.has_resources.load(Ordering::Acquire) {
            return None;
        }
        let routes = self.routes.read();
        let found = match admitted {
            true => &routes.resource_of(path)?.1,
            false => routes.gate_for(path),
        };
        (!Arc::ptr_eq(found, tried)).then(|| found.clone())
    }

    /// Notes that `path` draws on `resource`, and returns that one's gate unless it is `used`.
    pub(super) fn learn_route(
        &self,
        path: &str,
        resource: &HeaderValue,
        used: &SharedGate,
    ) -> Option<SharedGate> {
        let is_used =
            |(name, gate): &(HeaderValue, SharedGate)| name == resource && Arc::ptr_eq(gate, used);
        if self.routes.read().resource_of(path).is_some_and(is_used) {
            return None;
        }
        let routes = &mut *self.routes.write();
        let known = routes
            .resources
            .iter()
            .position(|(name, _)| name == resource);
        let index = known.unwrap_or(routes.resources.len());
        if known.is_none() {
            if index == MAX_RESOURCES {
                return None;
            }
            let mut gate = new_gate(
                self.terms,
                #[cfg(feature = "ceilings")]
                &self.ceilings,
            );
            // The calls that went while the route was unknown were most likely of this resource.
            if Arc::ptr_eq(used, &routes.unknown) {
                std::mem::swap(&mut gate, &mut routes.unknown);
            }
            // A copy, since the header's bytes may be part of a connection's buffer.
            routes
                .resources
                .push((HeaderValue::from_bytes(resource.as_bytes()).ok()?, gate));
        }
        routes.assign(path, index);
        self.has_resources.store(true, Ordering::Release);
        let gate = &routes.resources[index].1;
        (!Arc::ptr_eq(gate, used)).then(|| gate.clone())
    }

    /// Every gate, with the name of its resource.
    pub(super) fn gates(&self) -> Vec<(Option<HeaderValue>, SharedGate)> {
        let routes = self.routes.read();
        let named = routes
            .resources
            .iter()
            .map(|(name, gate)| (Some(name.clone()), gate.clone()));
        named.chain([(None, routes.unknown.clone())]).collect()
    }
}

impl Routes {
    fn resource_of(&self, path: &str) -> Option<&(HeaderValue, SharedGate)> {
        let deepest = prefixes(path)
            .map_while(|prefix| self.prefixes.get(&prefix))
            .last()?;
        match deepest {
            Prefix::Always(index) => Some(&self.resources[*index]),
            Prefix::Once(_) | Prefix::Mixed => None,
        }
    }

    /// A route that is not known is taken for the first resource's, unless that would hold it up.
    fn gate_for(&self, path: &str) -> &SharedGate {
        let has_room = |pacer: &mut Pacer| pacer.quota.has_room(Instant::now());
        let guess = || {
            self.resources
                .first()
                .filter(|(_, gate)| gate.inspect(has_room))
        };
        self.resource_of(path)
            .or_else(guess)
            .map_or(&self.unknown, |(_, gate)| gate)
    }

    fn assign(&mut self, path: &str, index: usize) {
        if self.prefixes.len() >= MAX_PREFIXES {
            self.prefixes.clear();
        }
        let mut prefixes = prefixes(path).peekable();
        while let Some(key) = prefixes.next() {
            let forks = prefixes
                .peek()
                .map(|next| !self.prefixes.contains_key(next));
            let prefix = match (self.prefixes.get(&key), forks) {
                (_, None) => Prefix::Always(index),
                (None, _) => Prefix::Once(index),
                (Some(&Prefix::Once(known)), Some(false)) if known == index => continue,
                (Some(&(Prefix::Once(known) | Prefix::Always(known))), _) if known == index => {
                    Prefix::Always(index)
                }
                _ => Prefix::Mixed,
            };
            self.prefixes.insert(key, prefix);
        }
    }
}

/// A key for each leading part of `path`, shortest first, and a last one for the path as a whole.
fn prefixes(path: &str) -> impl Iterator<Item = u64> {
    let segments = path.split('/').skip(1).take(MAX_DEPTH).chain(["/"]);
    segments.scan(0, |key: &mut u64, segment| {
        *key = fingerprint(|hasher| (*key, segment).hash(hasher));
        Some(*key)
    })
}

fn new_gate(terms: Terms, #[cfg(feature = "ceilings")] ceilings: &Ceilings) -> SharedGate {
    let pacer = Pacer::new(
        Quota::new(Instant::now(), terms.floor),
        #[cfg(feature = "ceilings")]
        ceilings.clone(),
    );
    Arc::new(Gate::new(pacer, terms.max_queue))
}
