"""Removal of credentials and signatures from URLs, so that they can be stored and displayed."""

import re
from urllib.parse import quote, unquote

_URL_IN_TEXT = re.compile(r"://[^\s\"<>]*[^\s\"<>'.,:;)\]}\\]")
_USER_INFO = re.compile(r"://[^/?#\s]*@")
# A Cloudinary signature, a Telegram bot token and a Java session ID.
_PATH_CREDENTIAL = re.compile(r"/s--[\w-]{8,32}--(?=/)|/bot\d+:[\w-]+|;(?i:jsessionid)=[^/;]*")
# The separator may be escaped for HTML or JSON.
_PARAMETER_SEPARATOR = re.compile(r"&amp;|&|\\u0026|;(?=[\w-]+=)")

# These patterns match parameter names in lower case and without punctuation.
_SIGNATURE_NAME = re.compile(r".*(signature|hmac)|(api|url)?sig|sign|hdn(ts|ea|tl)")
_SECRET_NAME = re.compile(
    r".*(token|secret|password|passwd|credentials?|accessid|keyid|sessionid|sessid)"
    r"|.*(api|access|auth|app|secret|subscription|consumer|client|private|license|user|ws)key"
    r"|(temp)?auth|authorization|bearer|jwt|pwd|pass|session|clientid|keypairid|rlkey|resourcekey"
)
# The expiry, scope and signer of a signature, which change when a URL is signed again.
_SIGNING_NAME = re.compile(
    r"x(amz|goog|oss|tos|cos|bz|ms).+|oauth.+|response(content|cache|expires).*|xid|tempurl.+"
    r"|q(signalgorithm|ak|signtime|keytime|headerlist|urlparamlist)|nc(ohc|oc|gid|ht|cat|sid|zt)"
    r"|x?expir(es?|y|ation)(at|in)?|exp|ex|oe|is|valid(to|from|until)|timestamp|ts|nonce"
    r"|policy|keyname|urlprefix"
)
_AZURE_SIGNING_NAME = re.compile(
    r"s(v|s|rt|p|e|t|pr|r|i|ip|dd|es|cid|[au]*oid|duoid)|sk(oid|tid|dutid|t|e|s|v)|rsc[cdelt]"
)
_STORAGE_SIGNATURE_NAMES = (
    {"xamzsignature"},
    {"xgoogsignature"},
    {"signature", "awsaccesskeyid"},
    {"signature", "googleaccessid"},
    {"signature", "keypairid"},
    {"sig", "sv"},
)
# These names are credentials only with such a value. Otherwise they may identify the image.
_SECRET_VALUE_BY_NAME = {
    "key": re.compile(r"(?!\d{1,12}$)[\w+=-]{6,}"),
    "code": re.compile(r"[\w+/-]{40,}={0,2}"),
    **dict.fromkeys(("s", "oh", "hm"), re.compile(r"[0-9a-f]{32,}|00_[\w-]{30,}")),
    "verify": re.compile(r"\d{10}-.+"),
}


def redact_url(url: str) -> str:
    """Return `url` without its user information, signature, tokens and API keys.

    Other parameters keep their order and encoding, and a URL without credentials is unchanged.

    Examples:
        >>> redact_url("https://me:secret@example.org/image?id=7&Expires=60&Signature=abc")
        'https://example.org/image?id=7'
    """
    url, fragment_separator, fragment = _USER_INFO.sub("://", url).partition("#")
    location, query_separator, query = url.partition("?")
    return (
        _PATH_CREDENTIAL.sub("", location)
        + _redact_parameters(query_separator, query)
        + _redact_parameters(fragment_separator, fragment)
    )


def redact_urls_in_text(text: str) -> str:
    """Return `text` with `redact_url` applied to every URL that it contains."""
    return _URL_IN_TEXT.sub(lambda match: redact_url(match[0]), text)


def has_credentials(text: str) -> bool:
    """Return whether `text` contains a URL that `redact_url` would change."""
    return redact_urls_in_text(text) != text


def has_storage_signature(url: str) -> bool:
    """Return whether `url` is signed for cloud storage, so that its redacted form is unique.

    Any other token or signature may itself select the resource.
    """
    names = set(map(_get_name, _PARAMETER_SEPARATOR.split(url.partition("?")[2])))
    return any(signature_names <= names for signature_names in _STORAGE_SIGNATURE_NAMES)


def _redact_parameters(prefix: str, text: str) -> str:
    """Return `prefix` and the public parameters of a query or fragment, or "" if none remain."""
    if "=" not in text:
        return prefix + text
    parameters = _PARAMETER_SEPARATOR.split(text)
    public_parameters = [
        _redact_nested_url(parameter) for parameter in parameters if not _is_secret(parameter)
    ]
    if public_parameters == parameters:
        return prefix + text
    is_azure_signature = "sig" in map(_get_name, parameters)
    stable_parameters = [
        parameter
        for parameter in public_parameters
        if parameter
        and not _SIGNING_NAME.fullmatch(_get_name(parameter))
        and not (is_azure_signature and _AZURE_SIGNING_NAME.fullmatch(_get_name(parameter)))
    ]
    return prefix + "&".join(stable_parameters) if stable_parameters else ""


def _get_name(parameter: str) -> str:
    return re.sub(r"[\W_]", "", unquote(parameter.partition("=")[0])).lower()


def _is_secret(parameter: str) -> bool:
    name = _get_name(parameter)
    value = unquote(parameter.partition("=")[2])
    if value_pattern := _SECRET_VALUE_BY_NAME.get(name):
        return value_pattern.fullmatch(value) is not None
    return bool(value and (_SIGNATURE_NAME.fullmatch(name) or _SECRET_NAME.fullmatch(name)))


def _redact_nested_url(parameter: str) -> str:
    """Redact a value that is itself a URL, as in the address of an image proxy."""
    name, _, encoded_value = parameter.partition("=")
    value = unquote(encoded_value)
    if "://" not in value or (redacted_value := redact_url(value)) == value:
        return parameter
    return f"{name}={quote(redacted_value, safe='')}"
