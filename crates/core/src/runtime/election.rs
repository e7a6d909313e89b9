//! Leader election on a Lease, by client-go's rules, so that we can share a lease with a Go operator.
//!
//! Every write is conditional on the version read. A lease expires by our own monotonic clock, counted from the last
//! change that we saw, as the holder's wall clock cannot be trusted.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::client::Api;
use crate::k8s::ApiError;
use crate::k8s::kind::LEASE;
use crate::k8s::shapes::json::{count, text};

const RETRY: Duration = Duration::from_secs(2);
/// The time between a leader's last possible write and the earliest takeover.
const MARGIN: Duration = Duration::from_secs(5);

pub(super) struct Election {
    /// Its own, so that renewals never queue behind the engine's writes.
    api: Api,
    namespace: String,
    name: String,
    identity: String,
    renew_deadline: Duration,
    /// The lease as last seen, and since when it has been so.
    seen: Option<(Value, Instant)>,
}

impl Election {
    pub fn new(client: kube::Client, namespace: String, name: String, renew_deadline: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "flotilla".to_owned());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self { api: Api::new(client), namespace, name, identity, renew_deadline, seen: None }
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
                Ok(Err(error)) if !error.is_conflict() => tracing::warn!(%error, "cannot take the lease"),
                _ => {}
            }
            let poll = Instant::now() + RETRY.mul_f64(1.0 - fastrand::f64() / 4.0);
            sleep_until(
                self.expiry().filter(|expiry| *expiry > Instant::now()).map_or(poll, |expiry| expiry.min(poll)),
            )
            .await;
        }
    }

    /// Renews the lease and extends `writer`'s licence with it. Returns only once it is lost, with the reason.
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
                    writer.allow_writes_until(deadline);
                }
                Ok((_, Ok(false))) => return anyhow::anyhow!("lost the lease {}: another replica holds it", self.name),
                Ok((_, Err(error))) => last_error = error.message,
                _ => return anyhow::anyhow!("lost the lease {}: {last_error}", self.name),
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        let release = async {
            // A renewal may have been cut off after it was stored, so our copy can be behind.
            if let Some(mut lease) = self.api.get::<Value>(&self.path()).await?.filter(|lease| self.is_ours(lease)) {
                lease["spec"]["holderIdentity"] = "".into();
                lease["spec"]["leaseDurationSeconds"] = 1.into();
                self.api.replace(&self.path(), &lease).await?;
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
        let Some(lease) = self.api.get::<Value>(&self.path()).await? else {
            return self.write(json!({"metadata": {"name": self.name}})).await.map(|()| true);
        };
        let unchanged_since = self
            .seen
            .take()
            .filter(|(seen, _)| seen["spec"] == lease["spec"])
            .map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((lease.clone(), unchanged_since));

        let has_holder = !text(&lease["spec"]["holderIdentity"]).is_empty();
        let is_held = has_holder && self.expiry().is_some_and(|expiry| Instant::now() < expiry);
        if is_held && !self.is_ours(&lease) {
            return Ok(false);
        }
        self.write(lease).await.map(|()| true)
    }

    async fn write(&mut self, mut lease: Value) -> Result<(), ApiError> {
        let now = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6fZ").to_string();
        let exists = lease["metadata"]["resourceVersion"].is_string();
        if !self.is_ours(&lease) {
            lease["spec"]["holderIdentity"] = self.identity.clone().into();
            lease["spec"]["acquireTime"] = now.clone().into();
            lease["spec"]["leaseTransitions"] = (count(&lease["spec"]["leaseTransitions"]) + i64::from(exists)).into();
        }
        lease["spec"]["renewTime"] = now.into();
        lease["spec"]["leaseDurationSeconds"] = (self.renew_deadline + MARGIN).as_secs().into();
        let stored = if exists {
            self.api.replace(&self.path(), &lease).await?
        } else {
            self.api.create(&LEASE.collection_path(&self.namespace), &lease).await?
        };
        self.seen = Some((stored, Instant::now()));
        Ok(())
    }

    /// When the lease that we last saw runs out, unless it is renewed.
    fn expiry(&self) -> Option<Instant> {
        let (lease, unchanged_since) = self.seen.as_ref()?;
        unchanged_since.checked_add(Duration::from_secs(count(&lease["spec"]["leaseDurationSeconds"]).unsigned_abs()))
    }

    fn is_ours(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"] == self.identity
    }

    fn path(&self) -> String {
        LEASE.path(&self.namespace, &self.name)
    }
}
