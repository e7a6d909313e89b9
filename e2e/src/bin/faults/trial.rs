//! One trial of the campaign.

use crate::lifecycle::Lifecycle;

/// A trial starts and ends without the resource, and panics if the controller misbehaves.
pub struct Trial {
    pub name: String,
    /// The trial has to wait for a timeout, a lease or a token.
    pub is_slow: bool,
    /// The proxy injects the fault, so the trial is void if no request or event met it.
    pub is_by_proxy: bool,
    pub run: Box<dyn Fn(&mut Lifecycle<'_>)>,
}

impl Trial {
    pub fn new(name: impl Into<String>, run: impl Fn(&mut Lifecycle<'_>) + 'static) -> Self {
        Self {
            name: name.into(),
            is_slow: false,
            is_by_proxy: false,
            run: Box::new(run),
        }
    }

    pub fn by_proxy(self) -> Self {
        Self {
            is_by_proxy: true,
            ..self
        }
    }

    pub fn slow(self) -> Self {
        Self {
            is_slow: true,
            ..self
        }
    }
}
