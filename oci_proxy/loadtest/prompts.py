"""The prompts of a benchmark: generated, or read from a file."""

import base64
import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.files import read_text, resolve_path

Message = dict[str, Any]

CHARACTERS_PER_TOKEN = 4
DESCRIBE = "Describe this image."
IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
TABLE_SUFFIXES = {".csv", ".tsv", ".xls", ".xlsx", ".parquet"}
ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",
    "bot": "assistant",
    "gpt": "assistant",
}
TURN_FIELDS = ("messages", "conversation", "conversations", "chat")
TEXT_FIELDS = ("prompt", "text", "question")
# Short, common words, which most tokenizers take as one token each.
WORDS = (
    "time year day way man world life hand part child eye place work week case point home water room area money story "
    "fact month book job word side kind head house friend hour game line end law car city name team idea body face "
    "door art war party road tree sea rain wind fire stone light night field bird ship town river green old new small"
)


@dataclass(frozen=True)
class BenchPrompt:
    """The messages of one request."""

    messages: list[Message]
    text: str
    """All of its text, for the saved answers."""
    tokens: int
    """An estimate, which leaves images out."""


def estimate_tokens(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


def made_up(tokens: int, seed: int, number: int) -> BenchPrompt:
    """Each starts differently, so that no prompt cache flatters the figures."""
    request = ["Write", "a", "long", "story", "with", "those", "words"] if tokens > 10 else []
    words = random.Random(f"{seed}:{number}").choices(WORDS.split(), k=tokens - len(request))
    text = " ".join(words + request)
    return BenchPrompt([{"role": "user", "content": text}], text, tokens)


def read_prompts(path: Path) -> list[BenchPrompt]:
    """Reads lines of text, JSON or JSON Lines, an image, or a folder of images."""
    prompts = []
    for place, entry in _entries(path):
        try:
            prompts.append(_prompt(_messages(entry, path.parent)))
        except ValueError as error:
            raise ConfigError(f"{place}: {error}") from None
    if not prompts:
        raise ConfigError(f"{path}: holds no {'images' if path.is_dir() else 'prompts'}.")
    return prompts


def _entries(path: Path) -> Iterator[tuple[str, Any]]:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in IMAGE_TYPES:
        for image in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
            if image.suffix.lower() in IMAGE_TYPES:
                yield str(path), {"image": str(image.absolute())}
        return
    if suffix in TABLE_SUFFIXES:
        raise ConfigError(
            f"{path}: tables are not read. Save the prompts one per line in a .txt file, or as JSON Lines."
        )
    text = read_text(path)
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)*(\{\s*"|\[\s*")', text):
        yield from _json_entries(path, text)
    else:
        lines = enumerate(text.split("\n"), 1)
        yield from ((f"{path}, line {number}", line.strip()) for number, line in lines if line.strip())


def _json_entries(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Any number of JSON values, so that one reader serves both JSON and JSON Lines."""
    decoder, next_value = json.JSONDecoder(), re.compile(r"[^\s,\ufeff]")
    # No line of JSON starts like a comment or a Markdown fence, so blanking those lines loses nothing.
    text = re.sub(r"(?m)^[ \t]*(//|#|```).*", "", text)
    line, counted, end = 1, 0, 0
    while start := next_value.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            fix = " Remove the comma before the bracket." if re.search(r",\s*[]}]$", text[: error.pos + 1]) else ""
            raise ConfigError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.{fix}") from None
        except RecursionError:
            raise ConfigError(f"{path}, line {line}: the JSON is nested too deeply.") from None
        if isinstance(value, dict) and isinstance(value.get("prompts"), list):
            value = value["prompts"]
        if isinstance(value, list) and not any(_is_turn(item) for item in value):
            yield from ((f"{path}, entry {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{path}, line {line}", value


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and not {"role", "from"}.isdisjoint(_tidy_keys(value))


def _tidy_keys(entry: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in entry.items() if value is not None}


def _messages(entry: Any, folder: Path) -> list[Message]:
    if isinstance(entry, str | list):
        entry = {"prompt" if isinstance(entry, str) else "messages": entry}
    if not isinstance(entry, dict):
        raise ValueError("a prompt must be text, an object or a list of turns.")
    entry = _tidy_keys(entry)
    if isinstance(request := entry.get("body") or entry.get("params"), dict):
        entry = _batch_prompt(_tidy_keys(request))
    images = entry.get("images") or entry.get("image") or []
    turns = next((entry[name] for name in TURN_FIELDS if name in entry), None)
    if turns is None:
        text = next((entry[name] for name in TEXT_FIELDS if name in entry), DESCRIBE if images else None)
        if text is None:
            raise ValueError(f"needs `prompt`, `messages` or `image`, but has {', '.join(entry) or 'nothing'}.")
        turns = [{"role": "user", "content": text}]
    if not isinstance(turns, list):
        raise ValueError("a conversation must be a list of turns.")
    if entry.get("system"):
        turns = [{"role": "system", "content": entry["system"]}, *turns]
    messages = [_turn(turn) for turn in turns]
    # Data sets end with the reference answer, which is what the model is to write.
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    asked = next((message for message in reversed(messages) if message["role"] == "user"), None)
    if asked is None:
        raise ValueError("the conversation has no `user` or `HUMAN` turn.")
    if images:
        content = asked["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        asked["content"] = parts + [_image(each, folder) for each in (images if isinstance(images, list) else [images])]
    return messages


def _batch_prompt(request: dict[str, Any]) -> dict[str, Any]:
    """The prompt in a line of a batch. Its model and its options are the benchmark's to choose."""
    if "input" not in request:
        return request
    sent = request["input"]
    if isinstance(sent, list) and all(isinstance(text, str) for text in sent):
        sent = "\n".join(sent)
    if isinstance(sent, list):
        sent = [_from_responses(item) for item in sent]
    return {"system": request.get("instructions"), "prompt" if isinstance(sent, str) else "messages": sent}


def _from_responses(item: Any) -> Any:
    if not (isinstance(item, dict) and isinstance(item.get("content"), list)):
        return item
    parts = []
    for part in item["content"]:
        match part:
            case {"text": text}:
                parts.append({"type": "text", "text": text})
            case {"image_url": str(url)}:
                parts.append({"type": "image_url", "image_url": {"url": url}})
            case _:
                raise ValueError("only text and images by `image_url` are read from a Responses request.")
    return item | {"content": parts}


def _turn(turn: Any) -> Message:
    if not _is_turn(turn):
        raise ValueError("each turn must be an object with `role` and `content`.")
    turn = _tidy_keys(turn)
    given = turn.get("role", turn.get("from"))
    role = ROLES.get(str(given).strip().lower())
    if role is None:
        raise ValueError(f"unknown role {given!r}. Use system, user, assistant or tool, or SYSTEM, HUMAN or BOT.")
    content = turn.get("content", turn.get("value"))
    if not (isinstance(content, str | list) or turn.get("tool_calls")) or (role == "user" and not content):
        raise ValueError(f"a {role} turn has no text.")
    kept = {name: turn[name] for name in ("name", "tool_calls", "tool_call_id") if name in turn}
    return {"role": role, "content": content, **kept}


def _image(source: Any, folder: Path) -> dict[str, Any]:
    url = str(source).strip()
    if not url.startswith(("http://", "https://", "data:")):
        path = folder / resolve_path(url.replace("\\", "/"))
        if path.suffix.lower() not in IMAGE_TYPES:
            raise ValueError(f"the image {url!r} must end in one of {', '.join(IMAGE_TYPES)}.")
        try:
            encoded = base64.b64encode(path.read_bytes()).decode()
        except OSError as error:
            raise ValueError(f"the image {path} cannot be read: {error.strerror}.") from None
        url = f"data:image/{IMAGE_TYPES[path.suffix.lower()]};base64,{encoded}"
    return {"type": "image_url", "image_url": {"url": url}}


def _prompt(messages: list[Message]) -> BenchPrompt:
    texts = []
    for message in messages:
        content = message["content"] or []
        parts = [{"text": content}] if isinstance(content, str) else content
        texts += [str(part["text"]) for part in parts if isinstance(part, dict) and "text" in part]
    text = "\n".join(texts)
    return BenchPrompt(messages, text, estimate_tokens(text))
