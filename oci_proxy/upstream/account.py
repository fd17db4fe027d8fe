"""What an upstream's settings and files say about who signs in. No network, and no SDK, which is slow to import."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from pydantic import SecretStr

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.files import read_text
from oci_proxy.settings.sections import UpstreamSettings
from oci_proxy.upstream.config_file import KEYS, Value, Values, read_profile, refuse_typos
from oci_proxy.upstream.origins import check_ca_file, setting_name

_OCID = "an OCID that starts with `ocid1.{}.`. Copy it from the OCI console"
_SHAPES = {
    "tenancy": (r"ocid\d+\.tenancy\.[\w.-]+", _OCID.format("tenancy")),
    "user": (r"ocid\d+\.user\.[\w.-]+", _OCID.format("user")),
    "compartment_id": (r"ocid\d+\.(compartment|tenancy)\.[\w.-]+", _OCID.format("compartment")),
    "fingerprint": (r"([0-9a-f]{2}:){15}[0-9a-f]{2}", "16 hex pairs joined by colons. Copy it from the OCI console"),
    "region": (r"[a-z0-9][a-z0-9.-]*", "a region's identifier. Write it like `us-chicago-1`"),
    "genai_key": (r"[!-~]+", "a key: it holds spaces or unusual characters. Paste the secret alone"),
}
_PEM = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(.*?)(-----END [A-Z ]*PRIVATE KEY-----)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class PrivateKey:
    """An RSA key that is known to load. `place` says where it was configured, for errors."""

    pem: str = field(repr=False)
    pass_phrase: bytes | None = field(repr=False)
    fingerprint: str
    place: str


@dataclass(frozen=True, slots=True)
class OciAccount:
    """Who signs in. A principal learns its region and compartment at sign-in, so they may be empty here."""

    region: str
    compartment_id: str
    tenancy: str = ""
    user: str = ""
    fingerprint: str = ""
    key: PrivateKey | None = None
    token: str = field(default="", repr=False)  # a session token or a bearer key


def check_credentials(settings: UpstreamSettings) -> None:
    """Raise ConfigError for any mistake that shows without the network."""
    check_ca_file(settings)
    read_account(settings)


def check_fingerprint(settings: UpstreamSettings) -> None:
    """Raise ConfigError if an API key is not the one that its fingerprint names. Only real OCI minds."""
    if settings.auth != "api_key":
        return
    source = _Source(settings)
    key = source.private_key()
    if key.fingerprint != source.need("fingerprint"):
        raise ConfigError(
            f"{source.values['fingerprint'].place} does not match the private key, whose fingerprint is "
            f"{key.fingerprint} ({key.place}). Use that fingerprint, or the key that was uploaded to OCI."
        )


def read_account(settings: UpstreamSettings) -> OciAccount:
    source = _Source(settings)
    is_principal = settings.auth not in ("api_key", "session_token", "genai_key")
    region = source.get("region") if is_principal or settings.endpoint else source.need("region")
    compartment = source.get("compartment_id") or source.get("tenancy")
    if is_principal:
        return OciAccount(region, compartment)
    if settings.auth == "genai_key":
        return OciAccount(region, compartment or source.need("compartment_id"), token=source.need("genai_key"))
    compartment = compartment or source.need("tenancy")
    if settings.auth == "session_token":
        return OciAccount(region, compartment, token=source.session_token(), key=source.private_key())
    tenancy, user, fingerprint = source.need("tenancy"), source.need("user"), source.need("fingerprint")
    return OciAccount(region, compartment, tenancy, user, fingerprint, source.private_key())


class _Source:
    """The upstream's own settings, over the profile of its OCI config file if it uses one."""

    def __init__(self, settings: UpstreamSettings) -> None:
        self._settings = settings
        self._inline = _inline_values(settings)
        self._file = self._find_file()
        self.values = (read_profile(self._file, settings.profile) if self._file else {}) | self._inline
        if region := os.environ.get("OCI_REGION", "").strip():
            self.values.setdefault("region", Value(region, "OCI_REGION"))

    def _find_file(self) -> Path | None:
        settings, given = self._settings, self._inline.keys()
        has_key = bool(given & {"key_file", "key_content"})
        is_complete = has_key and given >= {"tenancy", "user", "fingerprint"}
        wants_file = settings.auth == "session_token" or (settings.auth == "api_key" and not is_complete)
        if not settings.config_file and not wants_file:
            return None
        path = Path(os.path.expanduser(settings.config_file or os.environ.get("OCI_CONFIG_FILE") or "~/.oci/config"))
        if os.path.exists(path):
            return path
        if settings.auth == "api_key" and not settings.config_file and (has_key or "user" in given):
            return None  # the inline fields were meant to be complete, and `need` says which is not
        command = "oci session authenticate" if settings.auth == "session_token" else "oci setup config"
        raise ConfigError(f"{path}: there is no such OCI config file. Make it with `{command}`, or set `config_file`.")

    def get(self, key: str) -> str:
        value = self.values.get(key)
        if value is None or not value.text:
            return ""
        text = value.text.lower() if key in ("region", "fingerprint") else value.text
        if key in _SHAPES and not re.fullmatch(_SHAPES[key][0], text, re.ASCII):
            raise ConfigError(f"{value.place} is not {_SHAPES[key][1]}.")
        return text

    def need(self, key: str) -> str:
        if text := self.get(key):
            return text
        if self._file is None or key not in KEYS:
            raise ConfigError(
                f"{setting_name(self._settings, key)} is missing. `auth: {self._settings.auth}` needs it."
            )
        refuse_typos(self.values, [key], likeness=0.7)
        fix = f"Add a line `{key}=...` to it"
        if key == "user" and "security_token_file" in self.values:
            fix = "It holds a session token, so set `auth: session_token`"
        elif key == "security_token_file":
            fix = "Make the profile with `oci session authenticate`"
        raise ConfigError(f"{self._file}: the [{self._settings.profile}] profile has no `{key}`. {fix}.")

    def _read(self, key: str) -> tuple[str, str]:
        """The text of the file that `key` names, and how an error names that file."""
        path = Path(os.path.expanduser(self.need(key)))
        if self._file and key not in self._inline and (os.path.exists(self._file.parent / path) or not path.exists()):
            path = self._file.parent / path
        place = f"{self.values[key].place} names {path}, which"
        if not os.path.isfile(path):
            raise ConfigError(f"{place} is not a file that can be read. Correct the path.")
        return read_text(path), place

    def session_token(self) -> str:
        text, place = self._read("security_token_file")
        if not re.fullmatch(r"[\w.=+/-]+", text.strip(), re.ASCII):
            raise ConfigError(f"{place} holds no token. Run `oci session authenticate`.")
        return text.strip()

    def private_key(self) -> PrivateKey:
        source = self._inline.get("key_content")
        text, place = (source.text, source.place) if source else self._read("key_file")
        pem = _tidy_pem(text)
        if pem is None:
            what = "a public key" if "PUBLIC KEY" in text else "no key in PEM form"
            raise ConfigError(f"{place} holds {what}. Give the private key, from `-----BEGIN` to `KEY-----`.")
        phrase = self.values.get("pass_phrase")
        if "ENCRYPTED" not in pem:
            candidates: list[bytes | None] = [None]
        elif phrase is None:
            raise ConfigError(f"{place} holds an encrypted key. Set `pass_phrase`.")
        else:  # quotes, or what looks like a comment, may be part of the phrase
            candidates = [each.encode() for each in (phrase.text, phrase.literal) if each]
        for candidate in candidates:
            if fingerprint := _fingerprint(pem, candidate, place):
                return PrivateKey(pem, candidate, fingerprint, (source or self.values["key_file"]).place)
        if phrase and "ENCRYPTED" in pem:
            raise ConfigError(f"{phrase.place} does not unlock the private key. Correct it.")
        raise ConfigError(f"{place} holds a damaged key. Copy it again, whole.")


def _inline_values(settings: UpstreamSettings) -> Values:
    values = {}
    for key in (*KEYS, "key_content", "genai_key"):
        given = getattr(settings, key, None)
        literal = given.get_secret_value() if isinstance(given, SecretStr) else str(given or "")
        if literal.strip():
            values[key] = Value(literal.strip(), setting_name(settings, key), literal)
    return values


def _tidy_pem(text: str) -> str | None:
    """Undo what pasting does to a key: escaped or lost line breaks, indents, and text around it."""
    found = _PEM.search(text.replace("\\r", "").replace("\\n", "\n"))
    if not found:
        return None
    header = re.compile(r"(?:Proc-Type|DEK-Info): *\S+")
    headers = header.findall(found[2])
    data = "".join(header.sub("", found[2]).split())
    lines = [data[start : start + 64] for start in range(0, len(data), 64)]
    return "\n".join([found[1], *headers, *([""] if headers else []), *lines, found[3], ""])


def _fingerprint(pem: str, pass_phrase: bytes | None, place: str) -> str | None:
    try:
        # This copy never signs. The slow validation is done once, when the SDK loads the key.
        key = serialization.load_pem_private_key(pem.encode(), pass_phrase, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    if not isinstance(key, RSAPrivateKey):
        raise ConfigError(f"{place} holds a key that is not RSA. Make an API key in the OCI console.")
    public = key.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.md5(public, usedforsecurity=False).digest().hex(":")
