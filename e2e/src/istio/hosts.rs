//! How Istio matches one host against another.

/// Whether a host, which may begin with a wildcard, stands for `host`.
pub fn covers(pattern: &str, host: &str) -> bool {
    pattern
        .strip_prefix('*')
        .map_or(pattern == host, |suffix| host.ends_with(suffix))
}
