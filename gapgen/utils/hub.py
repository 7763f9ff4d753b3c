"""Retries and error messages for requests to the Hugging Face Hub."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from http import HTTPStatus
from urllib.request import getproxies

import tenacity
from huggingface_hub import errors, get_session, get_token
from huggingface_hub.utils import httpx, parse_ratelimit_headers

from gapgen.errors import GapgenError
from gapgen.utils.hub_names import RepoType
from gapgen.utils.progress import logger

REQUEST_TIMEOUT = 120.0
"""The number of seconds for which a request may transfer no data."""
RETRY_DELAYS = (1.0, 4.0, 15.0, 40.0)
"""The minimum delay before each retry, in seconds."""

_MAX_ATTEMPTS_AFTER_TIMEOUT = 2
_MIN_UPLOAD_BYTES_PER_SECOND = 50_000
_MAX_RETRY_AFTER_SECONDS = 330.0  # The Hub's rate-limit window is five minutes.
_COMMIT_CONFLICT_STATUS = HTTPStatus.PRECONDITION_FAILED
_TRANSIENT_CLIENT_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    _COMMIT_CONFLICT_STATUS,
)
# The client wraps a failed upload in RuntimeError, and raises ValueError for an invalid response.
_CLIENT_ERRORS = (httpx.HTTPError, OSError, RuntimeError, ValueError)
_UNREACHABLE_ERRORS = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.ProxyError,
    errors.OfflineModeIsEnabled,
)
_INTERRUPTED_RESPONSE_ERRORS = (
    httpx.TimeoutException,
    httpx.NetworkError,
    httpx.RemoteProtocolError,
    json.JSONDecodeError,
)


class HubUnreachableError(GapgenError):
    """No connection to the Hub could be established."""


def call_hub[T](repo_id: str, operation: Callable[[], T], repo_type: RepoType = "dataset") -> T:
    """Return the result of `operation`, and retry it after transient failures.

    Args:
        repo_id: The repository that error messages name.
        operation: An idempotent function that sends requests to the Hub.
        repo_type: The type of the repository, for error messages.

    Raises:
        HubUnreachableError: No connection could be established.
        GapgenError: The failure is permanent, or the retries are exhausted.
    """
    _validate_token()
    call_with_retries = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_retryable),
        stop=_are_attempts_exhausted,
        wait=_compute_retry_delay,
        before_sleep=_log_retry,
        sleep=time.sleep,
        reraise=True,
    )
    try:
        return call_with_retries(apply_request_timeout()(operation))
    except GapgenError:
        raise
    except _CLIENT_ERRORS as error:
        cause = _find_http_cause(error)
        error_type = HubUnreachableError if isinstance(cause, _UNREACHABLE_ERRORS) else GapgenError
        raise error_type(_redact_token(_format_error_message(repo_id, repo_type, cause))) from None


@contextmanager
def apply_request_timeout() -> Iterator[None]:
    """Set `REQUEST_TIMEOUT` on the Hub client's session, whose default is no timeout.

    Commits, uploads and listings have no timeout parameter. Xet transfers do not use the session.
    """
    session = get_session()
    previous_timeout = session.timeout
    session.timeout = httpx.Timeout(REQUEST_TIMEOUT)
    try:
        yield
    finally:
        session.timeout = previous_timeout


def run_upload(upload: Callable[[], object], byte_count: int) -> None:
    """Call `upload`, and abandon it after a timeout that grows with `byte_count`.

    Xet's last request of an upload has no timeout and cannot be cancelled, so `upload` runs in a
    daemon thread. It must not commit anything.
    """
    outcome = Future[object]()

    def store_outcome() -> None:
        try:
            outcome.set_result(upload())
        except BaseException as error:  # noqa: BLE001 - The calling thread raises it.
            outcome.set_exception(error)

    timeout = REQUEST_TIMEOUT + byte_count / _MIN_UPLOAD_BYTES_PER_SECOND
    thread = threading.Thread(target=store_outcome, daemon=True)
    with apply_request_timeout():
        thread.start()
        thread.join(timeout)
    if not outcome.done():
        raise GapgenError(
            f"An upload to the Hub timed out after {timeout:,.0f} s. Run the same command later "
            "to resume."
        )
    outcome.result()


def _validate_token() -> None:
    """Reject a token that is invalid in a header, since httpx's own error would print it."""
    if not re.fullmatch(r"[!-~]*", get_token() or ""):
        raise GapgenError(
            "The Hub token must contain only printable ASCII characters. Run `hf auth login`."
        )


def _find_http_cause(error: BaseException) -> BaseException:
    """Return the first HTTP or offline error in the `__cause__` chain, or else `error`."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, httpx.HTTPError | errors.OfflineModeIsEnabled):
            return cause
        cause = cause.__cause__
    return error


def _get_status_code(error: BaseException) -> int | None:
    return error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None


def _is_transient(error: BaseException) -> bool:
    if status := _get_status_code(error):
        return status in _TRANSIENT_CLIENT_STATUSES or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    if isinstance(error, _UNREACHABLE_ERRORS):
        return False
    return isinstance(error, _INTERRUPTED_RESPONSE_ERRORS)


def _is_retryable(error: BaseException) -> bool:
    cause = _find_http_cause(error)
    return _is_transient(cause) and _get_retry_after(cause) <= _MAX_RETRY_AFTER_SECONDS


def _get_retry_after(error: BaseException) -> int:
    """Return the delay in seconds that the response headers request, or 0."""
    if not isinstance(error, errors.HfHubHTTPError):
        return 0
    retry_after = error.response.headers.get("Retry-After", "")
    if retry_after.isdecimal():
        return int(retry_after)
    rate_limit = parse_ratelimit_headers(error.response.headers)
    return rate_limit.reset_in_seconds if rate_limit and rate_limit.remaining == 0 else 0


def _get_last_error(state: tenacity.RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error is not None, "Only failed attempts are retried."
    return _find_http_cause(error)


def _are_attempts_exhausted(state: tenacity.RetryCallState) -> bool:
    if isinstance(_get_last_error(state), httpx.TimeoutException):
        return state.attempt_number >= _MAX_ATTEMPTS_AFTER_TIMEOUT
    return state.attempt_number > len(RETRY_DELAYS)


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    # tenacity also computes a delay after the last attempt, for which there is no entry.
    retry_index = min(state.attempt_number, len(RETRY_DELAYS)) - 1
    return max(RETRY_DELAYS[retry_index], _get_retry_after(_get_last_error(state)))


def _log_retry(state: tenacity.RetryCallState) -> None:
    description = _describe_transient_error(_get_last_error(state))
    logger.warning(f"{description} Retrying in {_compute_retry_delay(state):.0f} s.")


def _describe_transient_error(error: BaseException) -> str:
    status = _get_status_code(error)
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return f"The Hub is limiting requests (HTTP {status})."
    if status == _COMMIT_CONFLICT_STATUS:
        return f"The Hub received a concurrent commit (HTTP {status})."
    if status:
        return f"The Hub returned an error (HTTP {status})."
    if isinstance(error, httpx.TimeoutException):
        return "The Hub stopped answering, and the request timed out."
    return "The Hub sent an incomplete or invalid response."


def _format_error_message(repo_id: str, repo_type: RepoType, error: BaseException) -> str:
    if isinstance(error, _UNREACHABLE_ERRORS):
        return _format_connection_error(repo_id, error)
    if _is_transient(error):
        return f"{_describe_transient_error(error)} Run the same command later to resume."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo_id} has no such branch, tag or commit."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        filename = error.response.url.path.rpartition("/")[2]
        return f"{repo_id} is not a complete gapgen {repo_type}: it has no {filename}."
    # The subclass for gated repositories is reported below, with the server's message.
    if type(error) is errors.RepositoryNotFoundError:
        return f"The Hub lists no {repo_type} {repo_id}. If it is private, run `hf auth login`."
    if isinstance(error, errors.HfHubHTTPError):
        return _format_rejected_request(repo_id, error)
    return (
        f"The transfer of {repo_id} failed ({error}). If access was denied, check your token with "
        "`hf auth login`. Run the same command to resume."
    )


def _format_connection_error(repo_id: str, error: BaseException) -> str:
    has_proxy_settings = not getproxies().keys().isdisjoint({"http", "https", "all"})
    route = ""
    if has_proxy_settings or isinstance(error, httpx.ProxyError):
        route = " through the proxy that HTTPS_PROXY or HTTP_PROXY names"
    return f"Cannot reach the Hub for {repo_id}{route}: {str(error).rstrip('.')}."


def _format_rejected_request(repo_id: str, error: errors.HfHubHTTPError) -> str:
    status = error.response.status_code
    reason = f"HTTP {status}"
    if error.server_message:
        # Redact before truncating, because a truncated token would no longer match.
        reason += f": {_redact_token(error.server_message):.300}"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return (
            f"The Hub refused access to {repo_id} ({reason}). Check the repository name, and that "
            "your token is valid and has the required permission: `hf auth login`."
        )
    return f"The Hub refused a request for {repo_id} ({reason})."


def _redact_token(message: str) -> str:
    """Remove the access token, which a server's error message may contain."""
    token = get_token()
    return message.replace(token, "[token]") if token else message
