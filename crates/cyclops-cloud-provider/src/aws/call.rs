//! What every call to AWS shares: a deadline, patience with throttling, and its errors.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use crate::{Error, ErrorKind};

const DEADLINE: Duration = Duration::from_secs(30);

/// Short, because the decision behind a change grows stale while the change waits. The caller
/// looks again, and decides again.
const THROTTLE_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_times(4)
    .with_jitter();

/// Only throttled attempts are retried: they alone are known to have done nothing.
pub(super) async fn call<T, F>(action: &str, attempt: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let patiently =
        attempt.retry(THROTTLE_BACKOFF).when(|error| error.kind() == ErrorKind::Throttled);
    tokio::time::timeout(DEADLINE, patiently)
        .await
        .unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Unavailable, format!("no answer in {DEADLINE:?}")))
        })
        .map_err(|error| Error::new(error.kind(), format!("{action}: {error}")))
}

/// An error that AWS sent. The code decides, since throttling comes with status 400.
pub(super) fn answered(status: u16, code: &str, message: &str) -> Error {
    let kind = match code {
        "RequestLimitExceeded" | "TooManyRequestsException" => ErrorKind::Throttled,
        _ if code.contains("Throttl") || status == 429 => ErrorKind::Throttled,
        "AccessDenied"
        | "AccessDeniedException"
        | "UnauthorizedOperation"
        | "AuthFailure"
        | "InvalidClientTokenId" => ErrorKind::Denied,
        // The messages of these errors echo the signed request, with its session token.
        "SignatureDoesNotMatch" | "IncompleteSignature" | "InvalidSignatureException" => {
            return Error::new(ErrorKind::Denied, code);
        }

        "" if status == 403 => ErrorKind::Denied,
        "" | "ExpiredToken" | "RequestExpired" | "ScalingActivityInProgress" => {
            ErrorKind::Unavailable
        }
        // A new instance is unknown to some of EC2's servers for a while.
        "InvalidInstanceID.NotFound" => ErrorKind::Unavailable,
        // An earlier call has done it already, and reads will come to show that. Auto Scaling has one
        // code for every refusal, so only the text can tell.
        "ValidationError"
            if ["is already part of", "is not part of"]
                .iter()
                .any(|text| message.contains(text)) =>
        {
            ErrorKind::Unavailable
        }
        _ if status >= 500 => ErrorKind::Unavailable,
        _ => ErrorKind::Refused,
    };
    if code.is_empty() {
        return Error::new(kind, format!("HTTP status {status}"));
    }
    Error::new(kind, format!("{code}: {message}"))
}

/// An error on the way to AWS or back, with its chain of causes.
pub(super) fn unanswered(error: &(dyn std::error::Error + 'static)) -> Error {
    let causes = std::iter::successors(Some(error), |error| error.source());
    Error::new(
        ErrorKind::Unavailable,
        causes.map(ToString::to_string).collect::<Vec<_>>().join(": "),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_decides_what_an_error_means() {
        for (status, code, kind) in [
            (400, "Throttling", ErrorKind::Throttled),
            (503, "RequestLimitExceeded", ErrorKind::Throttled),
            (400, "ValidationError", ErrorKind::Refused),
            (403, "UnauthorizedOperation", ErrorKind::Denied),
            (500, "ResourceContention", ErrorKind::Unavailable),
            (404, "", ErrorKind::Unavailable),
        ] {
            assert_eq!(answered(status, code, "").kind(), kind, "{code}");
        }
    }

    #[test]
    fn a_signature_error_does_not_repeat_the_request() {
        let error = answered(403, "SignatureDoesNotMatch", "x-amz-security-token:secret");
        assert_eq!(error.to_string(), "SignatureDoesNotMatch");
    }
}
