//! Leader election on a Lease, by client-go's rules, so that we can share a lease with a Go operator.
//!
//! Every write is conditional on the version read. A lease expires by our own monotonic clock, counted from the last
//! change that we saw, as the holder's wall clock cannot be trusted.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::client::{Api, unreadable};
use crate::k8s::ApiError;
use crate::k8s::kind::LEASE;

const RETRY: Duration = Duration::from_secs(2);
/// The time between a leader's last possible write and the earliest takeover.
const MARGIN: Duration = Duration::from_secs(5);

pub(super) struct Election {
    /// The election has its own `Api`, as the lease's write deadline must not stop a renewal or the release.
    api: Api,
    namespace: String,
    name: String,
    identity: String,
    renew_deadline: Duration,
    /// The lease as last seen, and since when it has been so.
    seen: Option<(Lease, Instant)>,
}

impl Election {
    pub fn new(
        client: kube::Client,
        namespace: String,
        name: String,
        renew_deadline: Duration,
    ) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "flotilla".to_owned());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self {
            api: Api::new(client),
            namespace,
            name,
            identity,
            renew_deadline,
            seen: None,
        }
    }

    /// Waits for the lease, and returns until when we may write without renewing it.
    pub async fn acquire(&mut self) -> Instant {
        tracing::info!(
            lease = self.name,
            namespace = self.namespace,
            identity = self.identity,
            "waiting for the lease"
        );
        loop {
            let deadline = Instant::now() + self.renew_deadline;
            match timeout_at(deadline, self.claim()).await {
                Ok(Ok(true)) => return deadline,
                Ok(Err(error)) if !error.is_conflict() => {
                    tracing::warn!(%error, "cannot take the lease")
                }
                _ => {}
            }
            let poll = Instant::now() + RETRY.mul_f64(1.0 - fastrand::f64() / 4.0);
            sleep_until(
                self.expiry()
                    .filter(|expiry| *expiry > Instant::now())
                    .map_or(poll, |expiry| expiry.min(poll)),
            )
            .await;
        }
    }

    /// Renews the lease, and moves the write deadline of `writer` on with it. Returns only once it is lost, with the reason.
    pub async fn hold(&mut self, mut deadline: Instant, writer: &Api) -> anyhow::Error {
        let mut last_error = "no renewal was made in time".to_owned();
        loop {
            let renewal = timeout_at(deadline, async {
                sleep(RETRY).await;
                (Instant::now(), self.renew().await)
            });
            match renewal.await {
                Ok((started, Ok(true))) if started < deadline => {
                    deadline = started + self.renew_deadline;
                    writer.write_deadline.set(deadline);
                }
                Ok((_, Ok(false))) => {
                    return anyhow::anyhow!(
                        "lost the lease {}: another replica holds it",
                        self.name
                    );
                }
                Ok((_, Err(error))) => last_error = error.message,
                _ => return anyhow::anyhow!("lost the lease {}: {last_error}", self.name),
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        let release = async {
            // A renewal may have been cut off after it was stored, so our copy can be behind.
            if let Some(mut lease) = self
                .api
                .get::<Lease>(&self.path())
                .await?
                .filter(|lease| self.is_ours(lease))
            {
                let spec = lease.spec.get_or_insert_default();
                (spec.holder_identity, spec.lease_duration_seconds) =
                    (Some(String::new()), Some(1));
                self.api.replace(&self.path(), &json!(lease)).await?;
            }
            Ok::<(), ApiError>(())
        };
        if !matches!(timeout(MARGIN, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease; it will expire");
        }
    }

    async fn renew(&mut self) -> Result<bool, ApiError> {
        let known = self.seen.as_ref().map(|(lease, _)| lease.clone());
        if let Some(lease) = known.filter(|lease| self.is_ours(lease))
            && self.write(lease).await.is_ok()
        {
            return Ok(true);
        }
        self.claim().await
    }

    /// Takes the lease unless another replica holds it.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let Some(lease) = self.api.get::<Lease>(&self.path()).await? else {
            let metadata = ObjectMeta {
                name: Some(self.name.clone()),
                ..ObjectMeta::default()
            };
            return self
                .write(Lease {
                    metadata,
                    spec: None,
                })
                .await
                .map(|()| true);
        };
        let unchanged_since = self
            .seen
            .take()
            .filter(|(seen, _)| seen.spec == lease.spec)
            .map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((lease.clone(), unchanged_since));

        let has_holder = holder(&lease).is_some_and(|holder| !holder.is_empty());
        let is_held = has_holder && self.expiry().is_some_and(|expiry| Instant::now() < expiry);
        if is_held && !self.is_ours(&lease) {
            return Ok(false);
        }
        self.write(lease).await.map(|()| true)
    }

    async fn write(&mut self, mut lease: Lease) -> Result<(), ApiError> {
        let now = Some(MicroTime(Timestamp::now()));
        let (exists, is_ours) = (
            lease.metadata.resource_version.is_some(),
            self.is_ours(&lease),
        );
        let spec = lease.spec.get_or_insert_default();
        if !is_ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .unwrap_or(0)
                    .saturating_add(exists.into()),
            );
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = (self.renew_deadline + MARGIN).as_secs().try_into().ok();
        let stored = if exists {
            self.api.replace(&self.path(), &json!(lease)).await?
        } else {
            self.api
                .create(&LEASE.collection_path(&self.namespace), json!(lease))
                .await?
        };
        self.seen = Some((
            serde_json::from_value(stored).map_err(unreadable)?,
            Instant::now(),
        ));
        Ok(())
    }

    /// When the lease that we last saw runs out, unless it is renewed.
    fn expiry(&self) -> Option<Instant> {
        let (lease, unchanged_since) = self.seen.as_ref()?;
        let seconds = lease
            .spec
            .as_ref()
            .and_then(|spec| spec.lease_duration_seconds)
            .unwrap_or(0);
        unchanged_since.checked_add(Duration::from_secs(seconds.unsigned_abs().into()))
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        holder(lease) == Some(&self.identity)
    }

    fn path(&self) -> String {
        LEASE.path(&self.namespace, &self.name)
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref()
}
