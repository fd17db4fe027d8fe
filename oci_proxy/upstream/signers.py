"""Each way of signing in, through the SDK. Signing in blocks, and signing a request does not.

The SDK's signers swap their key and key id in place, and some fetch tokens while signing. So each sign-in ends
in a signer that never changes, and a renewal makes another.
"""

import base64
import binascii
import hashlib
import math
import os
import time
from dataclasses import dataclass, field
from typing import Any
from wsgiref.handlers import format_date_time

import oci
import orjson
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from oci.auth import signers

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.sections import UpstreamSettings
from oci_proxy.upstream.account import OciAccount, read_account
from oci_proxy.upstream.origins import setting_name
from oci_proxy.upstream.sending import Request, Sign

RECHECK_SECONDS = 2  # how often a session token's files are read, and the shortest time between renewals

_PRINCIPAL_HINTS = {
    "instance_principal": "It works only on an OCI compute instance, and NO_PROXY must cover the metadata service.",
    "resource_principal": "It needs the OCI_RESOURCE_PRINCIPAL_* variables that the hosting OCI service sets.",
    "workload_identity": "It needs a pod with a service account token, in an enhanced OKE cluster.",
}


@dataclass(frozen=True, slots=True, eq=False)
class Identity:
    """The result of one sign-in: a signer, and when to renew it."""

    sign: Sign = field(repr=False)
    account: OciAccount
    region: str
    compartment_id: str
    renew_at: float = math.inf
    expires_at: float = math.inf


def sign_in(settings: UpstreamSettings, previous: Identity | None, now: float) -> Identity:
    account = read_account(settings)
    if settings.auth in _PRINCIPAL_HINTS:
        return _principal(settings, account, now)
    # Loading a key is slow, so a signer is kept while its files say the same.
    sign = previous.sign if previous and previous.account == account else _signer(account)
    region = _full_name(account.region)
    if settings.auth != "session_token":
        return Identity(sign, account, region, account.compartment_id)
    fix = f"Run `oci session authenticate --profile-name {settings.profile}`; no restart is needed."
    expires_at = _expiry(_claims(account.token), now, fix)
    return Identity(sign, account, region, account.compartment_id, now + RECHECK_SECONDS, expires_at)


class RsaSigner:
    """OCI's request signature, byte for byte as the SDK's signers make it, without their copies of headers and URL."""

    def __init__(self, key_id: str, private_key: RSAPrivateKey) -> None:
        self.private_key = private_key
        self._key_id = key_id
        self._scheme = PKCS1v15(), SHA256()
        self._date = 0, ""  # the latest second, and its text

    def __call__(self, request: Request) -> None:
        headers = request.headers
        date = headers.setdefault("date", self._now())
        names = "date (request-target) host"
        text = f"date: {date}\n(request-target): {request.method.lower()} {request.path_url}\nhost: {headers['host']}"
        if request.method == "POST":
            digest = headers["x-content-sha256"] = _base64(hashlib.sha256(request.body or b"").digest())
            names += " content-length content-type x-content-sha256"
            text += (
                f"\ncontent-length: {headers['content-length']}\ncontent-type: {headers['content-type']}"
                f"\nx-content-sha256: {digest}"
            )
        signature = _base64(self.private_key.sign(text.encode(), *self._scheme))
        fields = f'headers="{names}",keyId="{self._key_id}",signature="{signature}"'
        headers["authorization"] = f'Signature algorithm="rsa-sha256",{fields},version="1"'

    def _now(self) -> str:
        second, text = self._date
        if second != (now := int(time.time())):
            text = format_date_time(now)
            self._date = now, text
        return text


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _signer(account: OciAccount) -> Sign:
    def bearer(request: Request) -> None:
        request.headers["authorization"] = f"Bearer {account.token}"

    if (key := account.key) is None:
        return bearer
    key_id = f"ST${account.token}" if account.token else f"{account.tenancy}/{account.user}/{account.fingerprint}"
    try:
        return RsaSigner(key_id, oci.signer.load_private_key(key.pem, key.pass_phrase))
    except oci.exceptions.InvalidPrivateKey:
        raise ConfigError(f"{key.place} gives a damaged key. Copy it again, whole.") from None


def _principal(settings: UpstreamSettings, account: OciAccount, now: float) -> Identity:
    hint = _PRINCIPAL_HINTS[settings.auth]
    try:
        principal = _sdk_principal(settings)
    except Exception as error:  # the SDK raises a dozen unrelated kinds
        raise ConfigError(f"`auth: {settings.auth}` failed with {_describe(error)}. {hint}") from None
    token = principal.api_key.removeprefix("ST$").strip()
    claims = _claims(token)
    region = _full_name(account.region or getattr(principal, "region", None) or "")
    if not region and not settings.endpoint:
        raise ConfigError(f"{setting_name(settings, 'region')} is missing, and the principal names none. Set it.")
    homes = [claims.get(name) for name in ("res_compartment", "opc-compartment", "res_tenant", "tenant")]
    compartment = next(filter(None, [account.compartment_id, *homes, getattr(principal, "tenancy_id", None)]), None)
    if not compartment:
        raise ConfigError(f"{setting_name(settings, 'compartment_id')} is missing, and the token names none. Set it.")
    expires_at = _expiry(claims, now, hint)
    renew_at = now + max((expires_at - now) / 2, RECHECK_SECONDS)
    sign = RsaSigner(f"ST${token}", principal.private_key)
    return Identity(sign, account, region, compartment, renew_at, expires_at)


def _sdk_principal(settings: UpstreamSettings) -> Any:
    no_retries = oci.retry.NoneRetryStrategy()
    if settings.auth == "resource_principal":
        return signers.get_resource_principals_signer()
    if settings.auth == "workload_identity":
        return signers.get_oke_workload_identity_resource_principal_signer(retry_strategy=no_retries)
    return signers.InstancePrincipalsSecurityTokenSigner(
        federation_endpoint=settings.auth_endpoint and f"{settings.auth_endpoint}/v1/x509",
        federation_client_cert_bundle_verify=settings.ca_file and os.path.expanduser(settings.ca_file),
        retry_strategy=no_retries,
        federation_client_retry_strategy=no_retries,
        federation_client_circuit_breaker_strategy=oci.circuit_breaker.NoCircuitBreakerStrategy(),
    )


def _describe(error: Exception) -> str:
    if isinstance(error, oci.exceptions.ServiceError):
        return f"status {error.status} ({error.message})"
    detail = error.args[0] if error.args and not getattr(error, "filename", None) else error
    if isinstance(detail, dict):  # the SDK puts a private key that it could not load beside the message
        detail = detail.get("message")
    return f"{type(error).__name__} ({detail})"


def _full_name(region: str) -> str:
    return region and str(oci.regions.get_region_from_short_name(region))


def _claims(token: str) -> dict[str, Any]:
    try:
        claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return {}
    return claims if isinstance(claims, dict) else {}


def _expiry(claims: dict[str, Any], now: float, fix: str) -> float:
    expires_at = claims.get("exp")
    if not isinstance(expires_at, int | float):
        return math.inf
    if expires_at <= now:
        raise ConfigError(f"The security token has expired. {fix}")
    return expires_at
