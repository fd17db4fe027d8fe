"""OCI config files and keys as people write them."""

import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat, PublicFormat

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.sections import UpstreamSettings
from oci_proxy.upstream.account import check_credentials, check_fingerprint, read_account
from oci_proxy.upstream.origins import find_origins
from oci_proxy.upstream.signers import sign_in

PHRASE = "MARKER é # 1"


@pytest.fixture
def write(tmp_path, identity, monkeypatch):
    """Writes ~/.oci/config after an edit, and returns settings."""
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / ".oci"
    folder.mkdir()
    (folder / "key.pem").write_text(identity.key_content + "OCI_API_KEY")
    public = identity.public_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    (folder / "public.pem").write_bytes(public)
    (folder / "cut.pem").write_text(identity.key_content[:200] + identity.key_content[400:])
    for name, form in (("locked.pem", PrivateFormat.PKCS8), ("old.pem", PrivateFormat.TraditionalOpenSSL)):
        lock = BestAvailableEncryption(PHRASE.encode())
        (folder / name).write_bytes(identity.private_key.private_bytes(Encoding.PEM, form, lock))
    clean = (
        f"[DEFAULT]\nuser={identity.user}\nfingerprint={identity.fingerprint}\ntenancy={identity.tenancy}\n"
        "region=us-chicago-1\nkey_file=key.pem\n"
    )

    def write_(old="", new="", encoding="utf-8", **settings):
        (folder / "config").write_text(clean.replace(old, new), encoding)
        return UpstreamSettings(**settings)

    return write_


@pytest.mark.parametrize(
    "edit",
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", "\r\n", "utf-16"),
        ("\n", "  \n\t "),
        ("\n", " # a note\n; another\n"),
        ("=", " : "),
        ("=key.pem", ' = "~/.oci/key.pem" # quoted'),
        ("region=us-chicago-1", "Region='US-Chicago-1'"),
        ("[DEFAULT]", "[ default ]\nother_tool=1\npass_phrase=unneeded"),
    ],
)
def test_an_untidy_file_reads_like_a_clean_one(write, identity, edit):
    account = read_account(write(*edit))
    assert (account.user, account.region, account.compartment_id) == (identity.user, "us-chicago-1", identity.tenancy)
    assert account.fingerprint == account.key.fingerprint == identity.fingerprint


@pytest.mark.parametrize("key", ["compartment_id", "compartment-id"])
def test_settings_override_the_profile_which_overrides_default(write, key):
    profile = f"key.pem\n[eu]\nregion=eu-frankfurt-1\n{key}=ocid1.compartment.oc1..eu"
    account = read_account(write("key.pem", profile, profile="eu"))
    assert (account.region, account.compartment_id) == ("eu-frankfurt-1", "ocid1.compartment.oc1..eu")
    assert read_account(write("key.pem", profile, profile="eu", region="uk-london-1")).region == "uk-london-1"


@pytest.mark.parametrize("lines", [f"locked.pem\npass_phrase={PHRASE}", f'old.pem\npass_phrase="{PHRASE}" # note'])
def test_the_sdk_unlocks_an_encrypted_key(write, identity, lines):
    signed_in = sign_in(write("key.pem", lines), None, 0)
    assert signed_in.sign.private_key.public_key() == identity.public_key
    assert "MARKER" not in repr(signed_in) and "BEGIN" not in repr(signed_in)


@pytest.mark.parametrize("line_break", ["\\n", "\\r\\n", " ", "", "\n    "])
def test_a_pasted_key_is_repaired(write, identity, line_break):
    settings = write(key_content=identity.key_content.replace("\n", line_break))
    assert read_account(settings).key.pem == identity.key_content


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[DEFAULT]\n", "", r"config, line 1: .*Put `\[DEFAULT\]`"),
        ("DEFAULT", "work", r"config: has no \[DEFAULT\] profile.*work"),
        ("key.pem", "key.pem\n[DEFAULT]", "config, line 7: .*twice"),
        ("key.pem", "key.pem\nUSER=x", "config, line 7: `user` is set twice"),
        ("key.pem", "key.pem\nMARKER", "config, line 7: expected `key=value`"),
        ("fingerprint=", "fingerprnt=", "config, line 3: .*Did you mean `fingerprint`"),
        ("user=", "uesr=", "config, line 2: .*Did you mean `user`"),
        ("key.pem", "key.pem\npassphrase=MARKER", "config, line 7: .*Did you mean `pass_phrase`"),
        ("region=us-chicago-1", "", "config: .* has no `region`. Add"),
        ("us-chicago-1", "US Midwest (Chicago)", "config, line 5: `region` .*us-chicago-1"),
        ("user=", "user=me ", "config, line 2: `user` is not an OCID"),
        ("ocid1.user.", "ocid1.tenancy.", "config, line 2: `user` is not an OCID that starts with `ocid1.user.`"),
        ("key.pem", "key.pem\ncompartment_id=ocid1.user.oc1..a", "config, line 7: .*`ocid1.compartment.`"),
        ("user=", "security_token_file=", "set `auth: session_token`"),
        ("fingerprint=", "fingerprint=0", "config, line 3: `fingerprint` is not 16 hex pairs"),
        ("key.pem", "<path to your private keyfile> # fill in", "config, line 6: `key_file` names .*Correct the path"),
        ("key.pem", "public.pem", "public.pem, which holds a public key"),
        ("key.pem", "cut.pem", "cut.pem, which holds a damaged key"),
        ("key.pem", "locked.pem", "encrypted key. Set `pass_phrase`"),
        ("key.pem", "locked.pem\npass_phrase=MARKER", "config, line 7: `pass_phrase` does not unlock"),
    ],
)
def test_a_mistake_in_the_file_gives_the_place_and_the_fix(write, old, new, message):
    with pytest.raises(ConfigError, match=message) as caught:
        check_credentials(write(old, new))
    assert "MARKER" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"\.oci/config: there is no such OCI config file.*oci setup config"),
        ({"key_content": "x", "region": "ord", "name": "main"}, "`tenancy` of upstream main is missing"),
        ({"auth": "genai_key", "genai_key": "sk-1", "region": "ord"}, "`compartment_id` is missing"),
        ({"auth": "instance_principal", "ca_file": __file__}, "`ca_file` .* holds no certificates"),
    ],
)
def test_a_mistake_in_the_settings_names_the_key(settings, message):
    with pytest.raises(ConfigError, match=message):
        check_credentials(UpstreamSettings(**settings))


def test_only_the_separate_check_minds_a_wrong_fingerprint(write, identity):
    check_fingerprint(write())
    settings = write(identity.fingerprint, ":".join(["AA"] * 16))
    check_credentials(settings)
    with pytest.raises(ConfigError, match=f"line 3: `fingerprint` does not match .*{identity.fingerprint}"):
        check_fingerprint(settings)


@pytest.mark.parametrize("text", ["https://h:1/", " https://H:1/20231130/"])
def test_an_endpoint_is_cut_to_its_origin(text):
    assert find_origins(UpstreamSettings(endpoint=text), "")["inference"].url == "https://h:1"


@pytest.mark.parametrize(
    ("region", "domain"),
    [
        ("us-chicago-1", "oraclecloud.com"),
        ("uk-gov-london-1", "oraclegovcloud.uk"),
        ("eu-frankfurt-2", "oraclecloud.eu"),
    ],
)
def test_origins_follow_the_realm(region, domain):
    origins = find_origins(UpstreamSettings(), region)
    assert origins["inference"].url == f"https://inference.generativeai.{region}.oci.{domain}"
    assert origins["control"].url == f"https://generativeai.{region}.oci.{domain}"
    assert origins["inference"].tls is origins["control"].tls


def test_a_proxy_of_another_kind_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://me:MARKER@127.0.0.1:1")
    with pytest.raises(ConfigError, match="HTTPS_PROXY") as caught:
        find_origins(UpstreamSettings(), "us-chicago-1")
    assert "MARKER" not in str(caught.value)


def test_checking_does_not_import_the_sdk(write):
    write()
    code = (
        "import sys, oci_proxy.upstream.client as client, oci_proxy.upstream.account as account;"
        "account.check_credentials(client.UpstreamSettings()); sys.exit('oci' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
