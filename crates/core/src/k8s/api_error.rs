//! What an API server's refusal means.
//!
//! A `Status`'s message quotes the object's name and values, which its author chose. So we go by the code, the reason
//! and the causes, and, where those are not enough, by the end of a text that the server itself writes.

use std::fmt;

use kube::core::response::{Status, StatusCause, reason as status_reason};

use super::problem::{Class, Problem, reason};

/// How the server ends a cause that forbids a change to a field.
const IMMUTABLE: [&str; 4] = [
    "is immutable",
    "is immutable when `immutable` is set",
    "may not change once set",
    "cannot change roleRef",
];

#[derive(Clone, Debug, Default)]
pub(crate) struct ApiError {
    /// The HTTP status, or 0 if there was no answer.
    pub code: u16,
    pub message: String,
    reason: String,
    pub causes: Vec<StatusCause>,
}

impl ApiError {
    pub fn unanswered(cause: impl fmt::Display) -> Self {
        Self {
            message: cause.to_string(),
            ..Self::default()
        }
    }

    pub fn timeout(message: &str) -> Self {
        Self {
            reason: status_reason::TIMEOUT.into(),
            ..Self::unanswered(message)
        }
    }

    /// Whether we gave up waiting on a connection that seemed to be open.
    pub fn is_timeout(&self) -> bool {
        self.code == 0 && self.reason == status_reason::TIMEOUT
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == 403
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404 && !self.is_from_webhook()
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409 && !self.is_from_webhook()
    }

    pub fn is_already_exists(&self) -> bool {
        self.reason == status_reason::ALREADY_EXISTS && !self.is_from_webhook()
    }

    /// Whether the server no longer has the version that a watch or a page was to start from.
    pub fn is_expired(&self) -> bool {
        self.code == 410
    }

    /// Whether the object in that place is not the one whose UID we named.
    pub fn is_uid_mismatch(&self) -> bool {
        self.field_causes()
            .any(|cause| cause.field == "metadata.uid")
    }

    /// Whether the same object will be refused until the server or the CRD changes. A policy and a port that is in use
    /// also answer 422, but can relent at any time.
    pub fn is_invalid(&self) -> bool {
        let is_in_use = |cause: &StatusCause| cause.message.ends_with("is already allocated");
        match self.code {
            413 => !self.is_from_webhook(),
            422 => self.field_causes().next().is_some() && !self.field_causes().any(is_in_use),
            _ => self.misfits_schema(),
        }
    }

    pub fn is_immutable(&self) -> bool {
        let forbids_change =
            |cause: &StatusCause| IMMUTABLE.iter().any(|end| cause.message.ends_with(end));
        self.is_invalid() && self.field_causes().any(forbids_change)
    }

    /// `attempt` completes "cannot …".
    pub fn problem(&self, attempt: impl fmt::Display) -> Problem {
        let (class, reason) = match self.code {
            _ if self.is_invalid() => (Class::Terminal, reason::CHILD_INVALID),
            403 => (Class::Transient, reason::FORBIDDEN),
            _ if self.is_from_webhook() => (Class::Transient, reason::REFUSED),
            409 => (Class::Stale, reason::PROGRESSING),
            400 | 422 => (Class::Transient, reason::REFUSED),
            _ => (Class::Transient, reason::API_ERROR),
        };
        Problem::new(class, reason, format!("cannot {attempt}: {}", self.message))
    }

    /// The causes that the server's own validation found. Those of an admission policy have no type.
    fn field_causes(&self) -> impl Iterator<Item = &StatusCause> {
        self.causes
            .iter()
            .filter(|cause| !cause.reason.is_empty() && !self.is_from_webhook())
    }

    /// A webhook chooses its own code and causes, and the server marks them only by this start.
    fn is_from_webhook(&self) -> bool {
        self.message.starts_with("admission webhook \"")
    }

    /// An object that cannot be decoded is refused without any cause.
    fn misfits_schema(&self) -> bool {
        match self.code {
            400 => self
                .message
                .split_once(' ')
                .is_some_and(|(_kind, rest)| rest.starts_with("in version \"")),
            500 => [
                "failed to create typed patch object",
                "failed to convert new object",
            ]
            .iter()
            .any(|start| self.message.starts_with(start)),
            _ => false,
        }
    }
}

impl From<Status> for ApiError {
    fn from(
        Status {
            code,
            message,
            reason,
            details,
            ..
        }: Status,
    ) -> Self {
        Self {
            code,
            message,
            reason,
            causes: details.map(|details| details.causes).unwrap_or_default(),
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::from(*status),
            other => Self::unanswered(anyhow::Error::new(other).root_cause()),
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn error(code: u16, message: &str, causes: &[(&str, &str)]) -> ApiError {
        let causes: Vec<_> = causes
            .iter()
            .map(|(reason, text)| json!({"reason": reason, "message": text}))
            .collect();
        let status = json!({"code": code, "message": message, "details": {"causes": causes}});
        serde_json::from_value::<Status>(status).unwrap().into()
    }

    #[test]
    fn only_a_refusal_that_cannot_heal_is_terminal() {
        let required = [("FieldValueRequired", "Required value")];
        let port = [(
            "FieldValueInvalid",
            "Invalid value: 30000: provided port is already allocated",
        )];
        for (error, class) in [
            (
                error(422, "Service \"a\" is invalid", &required),
                Class::Terminal,
            ),
            (
                error(
                    500,
                    "failed to create typed patch object: .spec.x: not declared",
                    &[],
                ),
                Class::Terminal,
            ),
            (
                error(400, "Job in version \"v1\" cannot be handled as a Job", &[]),
                Class::Terminal,
            ),
            (
                error(
                    422,
                    "services \"a\" is forbidden",
                    &[("", "a policy denied the request")],
                ),
                Class::Transient,
            ),
            (
                error(422, "admission webhook \"w\" denied the request", &required),
                Class::Transient,
            ),
            (
                error(409, "admission webhook \"w\" denied the request", &[]),
                Class::Transient,
            ),
            (
                error(422, "Service \"a\" is invalid", &port),
                Class::Transient,
            ),
            (error(403, "exceeded quota", &[]), Class::Transient),
            (
                error(409, "the object has been modified", &[]),
                Class::Stale,
            ),
            (ApiError::unanswered("connection refused"), Class::Transient),
        ] {
            assert_eq!(error.problem("write").class, class, "{error}");
        }
    }

    #[test]
    fn a_name_or_a_value_cannot_pass_for_a_cause() {
        for words in [
            "field is immutable",
            "admission webhook",
            "is already allocated",
            "metadata.uid",
        ] {
            let cause = format!("Duplicate value: {words:?}");
            let error = error(
                422,
                &format!("Service {words:?} is invalid: {cause}"),
                &[("FieldValueDuplicate", &cause)],
            );
            assert!(
                error.is_invalid() && !error.is_immutable() && !error.is_uid_mismatch(),
                "{words}"
            );
        }
        assert!(
            error(
                422,
                "",
                &[(
                    "FieldValueInvalid",
                    "Invalid value: \"a\": field is immutable"
                )]
            )
            .is_immutable()
        );
    }
}
