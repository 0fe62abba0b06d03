"""The values of the `format` keyword, and patterns for those that llguidance does not enforce correctly."""

_LEAP_YEAR = "[0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00"
_YEAR = "[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9]"
_MONTH_AND_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_DATE = f"(({_YEAR})-({_MONTH_AND_DAY})|({_LEAP_YEAR})-02-29)"
_HOUR_AND_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_LOCAL_TIME = rf"{_HOUR_AND_MINUTE}:[0-5][0-9](\.[0-9]+)?"
_TIME = f"{_LOCAL_TIME}([zZ]|[+-]{_HOUR_AND_MINUTE})"
_JSON_POINTER = "(/([^/~]|~[01])*)*"
_IRI_CHARACTERS = r"\x{a0}-\x{d7ff}\x{f900}-\x{fdcf}\x{fdf0}-\x{ffef}"

LOCAL_DATE_TIME_PATTERN = f"{_DATE}[tT]{_LOCAL_TIME}"


def _build_uri_pattern(extra_characters: str, *, is_absolute: bool, extra_host: str = "") -> str:
    """Return the syntax of RFC 3986 with `extra_characters`. Hosts in brackets must be in `extra_host`."""
    character = rf"[{extra_characters}A-Za-z0-9._~!$&'()*+,;=-]|%[0-9A-Fa-f]{{2}}"
    path_character, query = f"({character}|[:@])", f"({character}|[:@/?])*"
    segments = f"(/{path_character}*)*"
    host = f"(({character})*{extra_host})"
    rooted = f"//(({character}|:)*@)?{host}(:[0-9]*)?{segments}|/({path_character}+{segments})?"
    absolute = f"[A-Za-z][A-Za-z0-9+.-]*:({rooted}|{path_character}+{segments})?"
    location = absolute if is_absolute else f"{absolute}|{rooted}|(({character}|@)+{segments})?"
    return rf"({location})(\?{query})?(#{query})?"


# llguidance lacks these formats, or accepts invalid values such as 2023-02-29 and 12:00:60.
PATTERNS_BY_FORMAT = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "uri-reference": _build_uri_pattern("", is_absolute=False),
    "iri": _build_uri_pattern(_IRI_CHARACTERS, is_absolute=True),
    "iri-reference": _build_uri_pattern(_IRI_CHARACTERS, is_absolute=False),
    # As a pattern, it can also be used in `propertyNames`.
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "json-pointer": _JSON_POINTER,
    "relative-json-pointer": f"(0|[1-9][0-9]*)(#|{_JSON_POINTER})",
}

# Valid values that are never generated: leap seconds, IP literals as hosts, and IRIs beyond the BMP.
_ANY_TIME = rf"({_TIME}|23:59:60(\.[0-9]+)?[zZ]|[0-9]{{2}}:[0-5][0-9]:60(\.[0-9]+)?[+-]{_HOUR_AND_MINUTE})"
_IP_LITERAL = r"|\[[0-9A-Fa-f:.]+\]"
_ANY_IRI_CHARACTERS = rf"{_IRI_CHARACTERS}\x{{10000}}-\x{{efffd}}"
# For the anchored pattern of a format, the pattern that validates an existing string.
VALIDATION_PATTERNS = {
    f"^({PATTERNS_BY_FORMAT[name]})$": f"^({pattern})$"
    for name, pattern in {
        "time": _ANY_TIME,
        "date-time": f"{_DATE}[tT]{_ANY_TIME}",
        "uri-reference": _build_uri_pattern("", is_absolute=False, extra_host=_IP_LITERAL),
        "iri": _build_uri_pattern(_ANY_IRI_CHARACTERS, is_absolute=True, extra_host=_IP_LITERAL),
        "iri-reference": _build_uri_pattern(_ANY_IRI_CHARACTERS, is_absolute=False, extra_host=_IP_LITERAL),
    }.items()
}

_LABEL = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_HOSTNAME_LABEL = "[A-Za-z0-9](-?[A-Za-z0-9]){0,30}"
_DURATION_TIME = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)"
_DURATION_DATE = "([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)"
_HEXTET = "[0-9A-Fa-f]{1,4}"
_HEXTETS = f"({_HEXTET}(:{_HEXTET}){{0,%d}})?"
# llguidance enforces these formats only inside JSON. Each pattern matches the common valid values.
UNQUOTED_PATTERNS_BY_FORMAT = {
    "duration": f"P({_DURATION_DATE}({_DURATION_TIME})?|{_DURATION_TIME}|[0-9]+W)",
    "email": rf"[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@{_LABEL}(\.{_LABEL})+",
    "hostname": rf"{_HOSTNAME_LABEL}(\.{_HOSTNAME_LABEL}){{0,3}}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": "|".join(
        [
            f"{_HEXTET}(:{_HEXTET}){{7}}",
            *(f"{_HEXTETS % count}::{_HEXTETS % (5 - count)}" for count in range(6)),
        ]
    ),
    "uri": _build_uri_pattern("", is_absolute=True),
}
LLGUIDANCE_FORMATS = tuple(UNQUOTED_PATTERNS_BY_FORMAT)
# The remaining formats of the specification. Any other name is an annotation.
UNSUPPORTED_FORMATS = ("idn-email", "idn-hostname", "regex", "uri-template")
