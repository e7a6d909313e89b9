//! Polyaxon's finalizers, which hold a deleted Operation until its last calls are made.

pub const LOGS_FINALIZER: &str = "operation.logs.finalizers.polyaxon.com";
pub const NOTIFICATIONS_FINALIZER: &str = "operation.notifications.finalizers.polyaxon.com";
/// This one has no call of its own. It holds a deleted run until the final state has been sent.
pub const STATUS_FINALIZER: &str = "operation.status.finalizers.polyaxon.com";
pub const FINALIZERS: [&str; 3] = [LOGS_FINALIZER, NOTIFICATIONS_FINALIZER, STATUS_FINALIZER];
