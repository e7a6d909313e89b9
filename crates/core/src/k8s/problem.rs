//! Why a resource is not ready. A problem's class decides both what users see and when the engine tries again.

use std::fmt;

/// The reasons that the engine itself gives. Reasons are constants because they become metric labels.
pub mod reason {
    pub const INVALID_SPEC: &str = "InvalidSpec";
    pub const UNSUPPORTED: &str = "Unsupported";
    pub const PROGRESSING: &str = "Progressing";
    pub const PAUSED: &str = "Paused";
    pub const NAME_CONFLICT: &str = "NameConflict";
    pub const FIELD_CONFLICT: &str = "FieldConflict";
    pub const KIND_MISSING: &str = "KindMissing";
    pub const CHILD_INVALID: &str = "ChildInvalid";
    pub const IMMUTABLE_FIELD: &str = "ImmutableField";
    pub const FORBIDDEN: &str = "Forbidden";
    pub const REFUSED: &str = "Refused";
    pub const UNKNOWN_FIELD: &str = "UnknownField";
    pub const ROLLED_BACK: &str = "RolledBack";
    pub const UNREADABLE: &str = "Unreadable";
    pub const API_ERROR: &str = "ApiError";
    pub const INTERNAL_ERROR: &str = "InternalError";
}

/// The class of a problem. Classes are ordered by how much attention they need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Our view was out of date. The pass is repeated and nobody is told.
    Stale,
    /// Nothing is wrong, and a watch will tell when it is done.
    Progressing,
    /// Something is missing or unhealthy, and a watch will tell when that changes.
    Waiting,
    /// A request failed, and is repeated with backoff.
    Transient,
    /// Nothing will change until someone acts.
    Terminal,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub class: Class,
    pub reason: &'static str,
    /// Names the field or object at fault and, where we know, what to do.
    pub message: String,
}

/// The most that an Event's note may hold. Conditions use the same bound, so that both say the same.
const MAX_MESSAGE_BYTES: usize = 1024;

impl Problem {
    pub fn new(class: Class, reason: &'static str, message: impl Into<String>) -> Self {
        const ELLIPSIS: char = '…';
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES - ELLIPSIS.len_utf8()));
            message.push(ELLIPSIS);
        }
        Self {
            class,
            reason,
            message,
        }
    }

    pub fn progressing(message: impl Into<String>) -> Self {
        Self::new(Class::Progressing, reason::PROGRESSING, message)
    }

    pub fn waiting(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(Class::Waiting, reason, message)
    }

    pub fn terminal(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(Class::Terminal, reason, message)
    }

    /// A field of the resource that cannot work.
    pub fn invalid(field: &str, cause: impl fmt::Display) -> Self {
        Self::terminal(reason::INVALID_SPEC, format!("{field}: {cause}"))
    }

    /// Whether it deserves a Warning Event.
    pub fn is_warning(&self) -> bool {
        self.class >= Class::Waiting
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

impl std::error::Error for Problem {}

/// The answer to "is it working?".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Ready {
        reason: &'static str,
        message: String,
    },
    Unready(Problem),
}

impl Health {
    pub fn ready(reason: &'static str, message: impl Into<String>) -> Self {
        Self::Ready {
            reason,
            message: message.into(),
        }
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Ready { .. } => None,
            Self::Unready(problem) => Some(problem),
        }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Ready { reason, .. } | Self::Unready(Problem { reason, .. }) => reason,
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Ready { message, .. } | Self::Unready(Problem { message, .. }) => message,
        }
    }
}

impl From<Problem> for Health {
    fn from(problem: Problem) -> Self {
        Self::Unready(problem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let message = Problem::progressing("é".repeat(600)).message;
        assert_eq!(message, format!("{}…", "é".repeat(510)));
    }
}
