//! One trial of the campaign.

use crate::lifecycle::Lifecycle;

/// It starts without the resource and ends without it, and panics if the controller does wrong.
pub struct Trial {
    pub name: String,
    /// It has to wait for a timeout, a lease or a token.
    pub is_slow: bool,
    /// Its fault is the proxy's, and so proves nothing unless the proxy got to do harm.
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
