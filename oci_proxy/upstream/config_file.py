"""Reads one profile of an OCI config file with `configparser`, as the SDK does, and keeps the line of each value.

The SDK's `from_file` is slow to import. It refuses a BOM and a relative `key_file`, and keeps quotes and comments.
"""

import configparser
import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.files import read_text

KEYS = ("tenancy", "user", "fingerprint", "key_file", "pass_phrase", "security_token_file", "region", "compartment_id")

_QUOTED = re.compile(r"""["'“‘](.*?)["'”’]\s*(?:[#;].*)?""")
_COMMENT = re.compile(r"(?:^|\s)[#;].*")


@dataclass(frozen=True, slots=True, repr=False)
class Value:
    """One configured value, and where it came from."""

    text: str
    place: str  # how an error names it
    literal: str = ""  # as written, with any quotes and comment


Values = dict[str, Value]


def read_profile(path: Path, name: str) -> Values:
    profiles = read_profiles(path)
    found = name if name in profiles else next((each for each in profiles if each.lower() == name.lower()), None)
    if found is None:
        known = ", ".join(profiles) or "none"
        raise ConfigError(f"{path}: has no [{name}] profile. Add it, or set `profile` to one that it has: {known}.")
    profile = profiles[found]
    # Other tools keep their own keys here, so only a near miss counts as a mistake.
    refuse_typos(profile, KEYS, likeness=0.85)
    return {key: value for key, value in profile.items() if value.text or value.literal}


def refuse_typos(profile: Values, wanted: Iterable[str], likeness: float) -> None:
    strangers = [key for key in profile if key not in KEYS]
    for key in wanted:
        if key not in profile and (typos := get_close_matches(key, strangers, 1, likeness)):
            raise ConfigError(f"{profile[typos[0]].place} is not a known key. Did you mean `{key}`?")


class _Parser(configparser.RawConfigParser):
    SECTCRE = re.compile(r"\[\s*(?P<header>[^]]+?)\s*\]")

    def optionxform(self, optionstr: str) -> str:
        return optionstr.lower().replace("-", "_")


def read_profiles(path: Path) -> dict[str, Values]:
    """Each profile's values, over those of DEFAULT."""
    parser = _Parser(default_section="")  # DEFAULT is merged below, so that a repeat of it is noticed
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    try:
        # configparser forgets where a value stood, so each line carries its number at its end.
        parser.read_file(line and f"{line}\0{number}" for number, line in lines)
    except configparser.DuplicateSectionError as error:
        line, problem = error.lineno, f"[{error.section}] appears twice. Rename or remove one."
    except configparser.DuplicateOptionError as error:
        line, problem = error.lineno, f"`{error.option}` is set twice in this profile. Remove one."
    except configparser.MissingSectionHeaderError as error:
        line, problem = error.lineno, "comes before any profile. Put `[DEFAULT]` above it."
    except configparser.ParsingError as error:  # its message quotes the line, which may be part of a pasted key
        line, problem = error.errors[0][0], "expected `key=value` or `[PROFILE]`. Fix or remove the line."
    else:
        own = {name: {key: _value(path, key, text) for key, text in parser.items(name)} for name in parser.sections()}
        return {name: own.get("DEFAULT", {}) | values for name, values in own.items()}
    raise ConfigError(f"{path}, line {line}: {problem}")


def _value(path: Path, key: str, numbered: str) -> Value:
    literal, _, number = numbered.rpartition("\0")
    quoted = _QUOTED.fullmatch(literal)
    text = quoted[1] if quoted else _COMMENT.sub("", literal)
    return Value(text.strip(), f"{path}, line {number}: `{key}`", literal)
