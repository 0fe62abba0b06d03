"""Handling of failed Hub requests: retries, and translation to one-line errors."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from huggingface_hub import errors

from sametok.core.errors import SametokError

_RETRYABLE_STATUSES = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
# The delay before each retry, if the response has no Retry-After header.
_DEFAULT_RETRY_DELAYS_SECONDS = (1, 2)
# A longer Retry-After is reported as a failure, because the command would appear to hang.
_MAX_RETRY_DELAY_SECONDS = 60

# Errors that are a definite response from the Hub. A subclass precedes its base class.
_REASONS_BY_ERROR_TYPE = {
    errors.GatedRepoError: "is gated; accept its terms on the Hub, then run `hf auth login` or set HF_TOKEN",
    errors.RevisionNotFoundError: "has no such revision on the Hub; specify a branch, a tag or a commit",
    errors.RepositoryNotFoundError: (
        "no such file or directory, and no such model on the Hub; if it is private, run `hf auth login`"
    ),
    errors.HFValidationError: "no such file or directory, and not a valid Hub id",
}
_INVALID_TOKEN_REASON = (
    "the Hub rejected the access token as invalid or expired; correct HF_TOKEN, or run `hf auth login`"
)


class HubUnavailableError(SametokError):
    """The request failed for a reason that is unrelated to the model, so a cached copy may be used."""


def retry_request[Result](
    send_request: Callable[[], Result], has_fallback: Callable[[], bool] = lambda: False
) -> Result:
    """Return `send_request()`, retrying after HTTP 429 or 503 unless `has_fallback()` is true.

    The Hub client's `http_backoff` cannot wrap an API call such as `model_info`, ignores Retry-After in the
    0.x releases that transformers 4 requires, and has no upper limit on it in later releases.
    """
    for default_delay in _DEFAULT_RETRY_DELAYS_SECONDS:
        try:
            return send_request()
        except errors.HfHubHTTPError as error:
            # In 0.x, `hf_hub_download` wraps a failed HEAD request in an error that has no response.
            response = (
                getattr(error.__cause__, "response", None) if error.response is None else error.response
            )
            if response is None or response.status_code not in _RETRYABLE_STATUSES:
                raise
            retry_after = response.headers.get("Retry-After", "")
            delay = int(retry_after) if retry_after.isdecimal() else default_delay
            if delay > _MAX_RETRY_DELAY_SECONDS or has_fallback():
                raise
        time.sleep(delay)
    return send_request()


@contextmanager
def translate_hub_errors(name: str, summary: str = "the download failed") -> Iterator[None]:
    """Raise any error in the context as a `SametokError` about the source `name`.

    `summary` starts the message of a `HubUnavailableError`. All exception types are caught, because the Hub
    client also raises those of its HTTP library, which differs between releases.
    """
    try:
        yield
    except SametokError:
        raise
    except Exception as error:  # noqa: BLE001
        if _is_invalid_token_error(error):
            raise HubUnavailableError(f"{name}: {_INVALID_TOKEN_REASON}") from None
        for error_type, reason in _REASONS_BY_ERROR_TYPE.items():
            if isinstance(error, error_type):
                raise SametokError(f"{name}: {reason}") from None
        raise HubUnavailableError(f"{name}: {summary}: {_describe_error(error)}") from None


def _is_invalid_token_error(error: Exception) -> bool:
    """Return whether `error` is a 401 response to a request with a token.

    To a request without a token, the Hub also responds with 401 for a private or nonexistent repository.
    """
    if not isinstance(error, errors.HfHubHTTPError) or error.response is None:
        return False
    response = error.response
    return response.status_code == HTTPStatus.UNAUTHORIZED and "authorization" in response.request.headers


def _describe_error(error: Exception) -> str:
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set; unset it to download the model"
    message = str(error)
    if isinstance(error, errors.HfHubHTTPError) and error.response is not None:
        # The client's own message contains the URL, which is a signed credential on a storage host.
        message = f"HTTP {error.response.status_code} {error.server_message or ''}"
    return next(iter(message.strip().splitlines()), type(error).__name__)
