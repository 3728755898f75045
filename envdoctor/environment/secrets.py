"""Hide secrets in text: by their shape, and by the values of the variables that hold them."""

import contextlib
import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

HIDDEN = "<hidden>"
SHORTEST_SECRET = 5  # "1" or "true" would take the meaning out of any text
_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|APIKEY|WEBHOOK|SIGNATURE|CONNECTION_?STR"
    r"|(^|_)(KEYS?|PASS|AUTH|AUTHORIZATION|PAT|DSN|PRIVATE|JWT|BEARER|SAS)($|_)|._PWD$",
    re.IGNORECASE,
)
_FIELD = (
    r"(?:token|secret|passw(?:or)?d|credential|signature|(?:api|access|account|secret)[_-]?key)"
)
_VALUE = r"[^\s\"'&;,<>]"
# The name must end with the word, since --tokenizer, --max-tokens and --key-file give no secret.
_OPTION = (
    r"(?i:--?(?:[\w.-]{0,30}[_.-])?"
    r"(?:token|secret|pass(?:w(?:or)?d|phrase)?|pwd|(?:api)?key|credentials?|auth|pat))"
)
# In each, the group is the secret, and the rest is the text around it, which stays. Every
# repetition is bounded or ends the pattern, so that the time is linear.
_SHAPES = tuple(
    re.compile(pattern)
    for pattern in (
        r"://[^/@\s:]{0,200}:([^/\s]{1,500})@",  # a password in an address (RFC 3986)
        r"://(?!git@)([^/@\s:]{16,500})@",  # a token in place of the user's name
        rf"(?i)[?&](?:[\w.-]{{0,30}}{_FIELD}|key|sig|auth|code)=({_VALUE}+)",  # in a query
        rf"(?i)(?:{_FIELD}|;pwd)=(?![\w.]{{1,80}}[(\[)])({_VALUE}{{5,}})",  # a connection string
        rf"(?<![\w-])(?=--){_OPTION}(?:[ =]|[\"'], [\"'])(?!-)({_VALUE}+)",  # a command line
        rf"(?i){_FIELD}[\"']? ?[:=] ?b?[\"']({_VALUE}{{5,1000}})[\"']",  # JSON, or Python source
        rf"(?i)authorization[\"']?: ?b?[\"']?(?:(?:basic|bearer|token) )?({_VALUE}{{8,}})",
        rf"(?i)(?:-api-key|-token|cookie): ({_VALUE}{{8,}})",  # another header
        r"\bBearer ([\w.~+/=-]{16,})",  # RFC 6750
        r"(?<![\w-])(eyJ[\w-]{8,2000}\.[\w-]{8,8000}\.[\w-]*)",  # a JSON Web Token (RFC 7519)
        # Keys with their issuers' documented prefixes: GitHub, GitLab, Hugging Face, OpenAI and
        # Anthropic, PyPI, Slack, Google, and AWS.
        r"(?<![\w-])((?:gh[pousr]_|github_pat_|glpat-|sk-|pypi-Ag|xox[abps]-|AIza)[\w-]{20,})",
        r"\b(hf_[A-Za-z]{30,}|A[KS]IA[A-Z0-9]{16})\b",
        r"PRIVATE KEY-----([\w\s+/=\\]+)",  # RFC 7468
    )
)


def is_secret(name: str) -> bool:
    return bool(_NAME.search(name))


def holds_secret(name: str, value: str) -> bool:
    return is_secret(name) or any(_by_shape(value))


def scrub(text: str, variables: Mapping[str, str]) -> str:
    secrets = {value for name, value in variables.items() if is_secret(name)}
    secrets |= {found for value in variables.values() for found in _by_shape(value)}
    # Output is shown by the line, so each line of a key must go by itself.
    pieces = {piece.strip() for secret in secrets for piece in secret.splitlines()}
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= SHORTEST_SECRET and piece.lower() != "false":
            text = text.replace(piece, HIDDEN)
    for shape in _SHAPES:
        text = shape.sub(_without_secret, text)
    return text


def without_login(text: str) -> str:
    """Take the user's name and password out of each address. git's own `git@` is no login."""
    return re.sub(r"(?<=://)(?!git@)[^/\s]*@", "", text)


def secrets_in_command(argv: Sequence[str]) -> dict[str, str]:
    """Return the secrets that a command is given, as variables that `scrub` hides."""
    words = list(argv)
    for word in argv:  # it may be a whole command line, as after `sh -c`
        if " " in word:
            with contextlib.suppress(ValueError):
                words += shlex.split(word)
    values = [value for word, value in itertools.pairwise(words) if _takes_secret(word, value)]
    for name, _, value in (word.partition("=") for word in words):
        if re.fullmatch(_OPTION, name) or (name.isidentifier() and holds_secret(name, value)):
            values.append(value)
    return {f"SECRET_{number}": value for number, value in enumerate(values)}


def shown_command(argv: Sequence[str], variables: Mapping[str, str]) -> str:
    """Quote a command for a shell, without its own secrets or those in the variables."""
    secrets = {**variables, **secrets_in_command(argv)}
    pairs = itertools.pairwise(("", *argv))
    return shlex.join(
        HIDDEN if _takes_secret(before, word) else scrub(word, secrets) for before, word in pairs
    )


def _takes_secret(option: str, value: str) -> bool:
    return bool(re.fullmatch(_OPTION, option)) and not value.startswith("--")


def _by_shape(text: str) -> Iterator[str]:
    return (secret for shape in _SHAPES for secret in shape.findall(text))


def _without_secret(found: re.Match[str]) -> str:
    text = found.string
    return text[found.start() : found.start(1)] + HIDDEN + text[found.end(1) : found.end()]
