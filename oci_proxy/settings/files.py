"""Reads text, YAML, JSON and `.env` files.

Every scalar is kept as written, in a `LocatedText`. The setting that receives it decides what it means, so `no`,
`010` and `1e3` stay strings where a string is meant, and any error can name its line.
"""

import io
import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import yaml
from dotenv.parser import parse_stream

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.repairs import LOADER, as_yaml

MAX_VALUES = 200_000
QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’"}


@dataclass(frozen=True)
class Place:
    """Where a value was written."""

    source: str
    """A file's path, or a variable's name."""
    line: int | None = None
    folder: Path | None = None
    """What a relative path written there starts from."""

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class LocatedText(str):
    """A string that remembers where it was written, and whether it was in quotes."""

    place: Place
    quoted: bool

    @classmethod
    def at(cls, place: Place, value: str, quoted: bool = False) -> Self:
        text = cls(value)
        text.place, text.quoted = place, quoted
        return text


def place_of(value: object) -> Place | None:
    """A mapping's place is its first key's or, if it came from variables, its first value's."""
    if isinstance(value, dict):
        return next(filter(None, map(place_of, [*value, *value.values()])), None)
    return value.place if isinstance(value, LocatedText) else None


def with_place_of(original: str, value: str) -> str:
    """Gives `value` the place where `original` was written."""
    return LocatedText.at(original.place, value, original.quoted) if isinstance(original, LocatedText) else value


def unquote(value: str) -> str:
    """Drops stray spaces, and the quotes that `docker --env-file` or a word processor leaves around a value."""
    value = value.strip()
    if len(value) > 1 and QUOTES.get(value[0]) == value[-1] and value[-1] not in value[1:-1]:
        return value[1:-1].strip()
    return value


def refuse_reference(value: str) -> None:
    """Refuses `${NAME}` and the like, which as plain text would be a guessable key or a stray file's name."""
    if re.match(r"\s*(\$\{\w|\$[A-Z][A-Z0-9_]*(/|$)|os\.environ/\w)", value):
        raise ValueError("names a variable, and those are not expanded. Write the value, or use an OCI_PROXY_ variable")


def resolve_path(value: str | Path) -> Path:
    place = place_of(value)
    path = Path(os.path.expanduser(unquote(str(value))))
    return place.folder / path if place and place.folder else path


def read_text(path: Path) -> str:
    """The file's text with `\\n` line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    from bs4 import UnicodeDammit  # imported here, since a start with no files does not need it

    try:
        data = Path(os.path.expanduser(path)).read_bytes()
    except FileNotFoundError:
        raise ConfigError(f"{path}: there is no such file.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}.") from None
    if not data:  # the library would log a failure
        return ""
    # Statistical detectors (chardet, charset-normalizer) misread or refuse short files. This call follows fixed rules.
    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"])
    text = (decoded.unicode_markup or "").lstrip("\ufeff").rstrip("\0\x1a")
    if "\0" in text or (text and decoded.contains_replacement_characters):
        raise ConfigError(f"{path}: is not text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_document(path: Path, max_values: int = MAX_VALUES) -> Any:
    """A YAML or JSON file as dicts, lists, `LocatedText` and None."""
    origin = Place(str(path), folder=path.absolute().parent)
    return _Parser(origin, own_lines=True, max_values=max_values).parse(read_text(path))


def parse_document(text: str) -> Any:
    """YAML or JSON that was given as the value of a setting."""
    return _Parser(place_of(text) or Place("a value given as text"), own_lines=False).parse(str(text))


def typed(value: Any) -> Any:
    """Plain Python values by YAML 1.2's rules, for data that has no declared type."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, LocatedText):
        return str(value) if value.quoted else scalar(value)
    return value


def scalar(text: str) -> bool | int | float | str:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,18})", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?", text):
        return float(text)
    return str(text)


def read_variables(path: Path, prefix: str = "") -> dict[str, LocatedText]:
    """The variables of a `.env` file that start with `prefix`. Other programs' lines may be malformed."""
    variables: dict[str, LocatedText] = {}
    for binding in parse_stream(io.StringIO(read_text(path))):
        written = binding.original.string
        line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        place = Place(str(path), line, path.absolute().parent)
        name = (binding.key or "").upper()
        if (binding.error or (name and binding.value is None)) and prefix in written.upper():
            raise ConfigError(f"{place}: cannot be read. Write NAME=value, and close any quotes.")
        if name and name.startswith(prefix):
            if name in variables:
                raise ConfigError(f"{place}: {name} is already set on line {variables[name].place.line}. Keep one.")
            variables[name] = LocatedText.at(place, unquote(binding.value or ""))
    return variables


@dataclass
class _Parser:
    origin: Place
    own_lines: bool
    max_values: int = MAX_VALUES
    values: int = 0

    def parse(self, text: str) -> Any:
        try:
            text = as_yaml(text)
            nodes = list(yaml.compose_all(text, LOADER))
            documents = [(node, data) for node in nodes if (data := self._value(node)) is not None]
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text.split("\n")) from None
        except (yaml.YAMLError, UnicodeError):
            found = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)
            place = self._place(text.count("\n", 0, found.start())) if found else self.origin
            raise ConfigError(f"{place}: holds a control character. Remove it.") from None
        except RecursionError:
            raise ConfigError(f"{self.origin}: is nested too deeply, or an anchor holds itself.") from None
        if len(documents) > 1:
            place = self._place(documents[1][0].start_mark.line)
            raise ConfigError(f"{place}: a second document starts here. Remove the `---` above it.")
        return documents[0][1] if documents else None

    def _place(self, line_index: int) -> Place:
        return replace(self.origin, line=line_index + 1) if self.own_lines else self.origin

    def _value(self, node: yaml.Node) -> Any:
        place = self._place(node.start_mark.line)
        self.values += 1
        if self.values > self.max_values:
            raise ConfigError(f"{self.origin}: holds more than {self.max_values:,} values, aliases included.")
        if not node.tag.startswith("tag:yaml.org,2002:") or ":python/" in node.tag:
            raise ConfigError(f"{place}: a value that starts with `!` must be in quotes.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item) for item in node.value]
        if node.tag.endswith(":null"):
            return None
        if isinstance(node, yaml.ScalarNode) and node.style:
            return LocatedText.at(place, node.value, quoted=True)
        value = unquote(node.value)
        return LocatedText.at(place, value, quoted=value != node.value.strip())

    def _mapping(self, node: yaml.MappingNode) -> dict[LocatedText, Any]:
        found: dict[LocatedText, Any] = {}
        inherited: dict[LocatedText, Any] = {}
        for key_node, value_node in node.value:
            place, value = self._place(key_node.start_mark.line), self._value(value_node)
            if not isinstance(key_node, yaml.ScalarNode):
                raise ConfigError(f"{place}: a value that starts with `{{` or `[` must be in quotes.")
            key = LocatedText.at(place, unquote(key_node.value))
            if key_node.tag.endswith(":merge"):
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise ConfigError(f"{place}: `<<` takes a mapping, such as `<<: *name`.")
                    inherited = other | inherited
            elif key in found:
                first = next(other for other in found if other == key).place.line
                raise ConfigError(f"{place}: `{key}` is already set{f' on line {first}' if first else ''}. Keep one.")
            else:
                found[key] = value
        return found | {key: value for key, value in inherited.items() if key not in found}

    def _syntax_error(self, error: yaml.MarkedYAMLError, lines: list[str]) -> ConfigError:
        """Never quotes the line, which may hold a secret."""
        index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        context, problem = error.context or "", error.problem or ""
        if re.match(r"[ -]*\t", lines[index]):
            return ConfigError(f"{self._place(index)}: is indented with a tab. YAML takes spaces only.")
        if "escape" in problem or "hexdecimal" in problem:
            fix = "Put a value with a backslash in single quotes."
        elif "quoted scalar" in context or "simple key" in context:
            index = error.context_mark.line if error.context_mark else index
            fix = "Close the quotes." if "quoted" in context else "Write `key: value`, with a space after the colon."
        elif "flow" in context:
            fix = "Check the commas and closing brackets up to here."
        elif "alias" in problem + context or "any token" in problem:
            problem, fix = "a value starts with a special character", "Put it in quotes."
        else:
            fix = "Check the indentation and the colons up to here, and put a value that holds `: ` in quotes."
        return ConfigError(f"{self._place(index)}: is not valid YAML or JSON ({problem}). {fix}")
