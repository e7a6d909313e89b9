//! Follows the addresses of a DNS name as its records expire.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use flotilla_core::{Observer, Publisher};
use hickory_resolver::TokioResolver;
use hickory_resolver::proto::rr::RecordType;

use crate::limits;
use crate::scheduler::{Cost, Owner, Scheduler};

/// A name is not looked up more often than this, whatever its TTL.
const MIN_TTL: Duration = Duration::from_secs(1);
/// The pause after "no such name", and after no answer.
const RETRY: Duration = Duration::from_secs(5);
/// The resolver asks two servers at once, and each up to three times from a new socket.
const QUERY_COST: Cost = Cost {
    sockets: 6,
    bytes: 96 << 10,
};
/// The resolver's own timeouts, from `resolv.conf`, usually end a query long before this.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);
/// The cache only spares queries for a name that many resources share, and one answer can be large.
const CACHED_ANSWERS: u64 = 64;

#[derive(Clone, PartialEq)]
pub struct Resolved {
    pub addresses: BTreeSet<IpAddr>,
    /// False if DNS did not answer, and these are the last good addresses.
    pub is_current: bool,
}

#[derive(Clone)]
pub struct Lookup {
    pub scheduler: Arc<Scheduler>,
    pub owner: Owner,
    pub name: String,
    /// The last good addresses.
    pub known: BTreeSet<IpAddr>,
}

impl Observer for Lookup {
    type Report = Resolved;

    fn identity(&self) -> impl Hash {
        &self.name
    }

    async fn run(self, publisher: Publisher<Resolved>) {
        // The final dot stops the resolver from trying the search domains of the controller's own namespace.
        let (name, mut addresses) = (Arc::<str>::from(format!("{}.", self.name)), self.known);
        let ask = |family| {
            let name = name.clone();
            self.scheduler
                .run(self.owner, QUERY_COST, QUERY_TIMEOUT, move || {
                    query(name.clone(), family)
                })
        };
        loop {
            let (v4, v6) =
                Box::pin(async { tokio::join!(ask(RecordType::A), ask(RecordType::AAAA)) }).await;
            let (v4, v6) = (v4.flatten(), v6.flatten());
            // Some servers never answer for a family that a name lacks, so silence counts only for a family that had addresses.
            let is_missed = |answer: &Option<_>, is_ipv4| {
                answer.is_none() && addresses.iter().any(|known| known.is_ipv4() == is_ipv4)
            };
            let has_missed = is_missed(&v4, true) || is_missed(&v6, false);
            let has_all = v4.is_some() && v6.is_some();

            let mut next = None::<Instant>;
            for (answer, is_ipv4) in [(v4, true), (v6, false)] {
                let Some((found, expires)) = answer else {
                    continue;
                };
                addresses.retain(|known| known.is_ipv4() != is_ipv4);
                addresses.extend(found);
                next = next.into_iter().chain(expires).min();
            }
            let is_current = has_all || !(has_missed || addresses.is_empty());
            publisher.publish(Resolved {
                addresses: addresses.clone(),
                is_current,
            });

            let ttl = next.map_or(RETRY, |next| next.saturating_duration_since(Instant::now()));
            tokio::time::sleep(if is_current { ttl } else { ttl.min(RETRY) }.max(MIN_TTL)).await;
        }
    }
}

/// The addresses of one family, and when they expire. `None` is no answer, which differs from "there are none".
async fn query(name: Arc<str>, family: RecordType) -> Option<(Vec<IpAddr>, Option<Instant>)> {
    match resolver()?.lookup(&*name, family).await {
        Ok(lookup) => {
            let addresses = lookup
                .answers()
                .iter()
                .filter_map(|record| record.data.ip_addr());
            // One more than the limit is enough to have the name refused.
            Some((
                addresses.take(limits::BACKENDS + 1).collect(),
                Some(lookup.valid_until()),
            ))
        }
        Err(error) if error.is_no_records_found() => Some((Vec::new(), None)),
        Err(error) => {
            tracing::debug!(%name, %error, "no answer from DNS");
            None
        }
    }
}

/// The resolver is made on first use, as most installations have no names to resolve.
fn resolver() -> Option<&'static TokioResolver> {
    static RESOLVER: OnceLock<TokioResolver> = OnceLock::new();
    if RESOLVER.get().is_none() {
        let built = TokioResolver::builder_tokio().and_then(|mut builder| {
            builder.options_mut().negative_max_ttl = Some(RETRY);
            builder.options_mut().cache_size = CACHED_ANSWERS;
            builder.build()
        });
        let resolver = built
            .inspect_err(|error| tracing::warn!(%error, "cannot set up DNS from /etc/resolv.conf"))
            .ok()?;
        RESOLVER.get_or_init(|| resolver);
    }
    RESOLVER.get()
}
