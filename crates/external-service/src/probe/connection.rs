//! Runs an HTTP/2 connection beside the exchange that uses it.

/// Awaits an exchange while its connection runs. The connection is driven here and not in a task, so that a timeout closes it.
pub async fn driving<T>(connection: impl Future, exchange: impl Future<Output = T>) -> T {
    tokio::pin!(exchange);
    tokio::select! {
        result = &mut exchange => result,
        _ = connection => exchange.await,
    }
}
