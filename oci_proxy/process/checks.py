"""What settings must pass before they are served, at a start and at a reload."""

from operator import attrgetter

from oci_proxy.core.errors import ConfigError
from oci_proxy.process.listeners import tls_context
from oci_proxy.settings import Settings
from oci_proxy.state.exposure import check_exposure
from oci_proxy.upstream.account import check_credentials

NEED_RESTART = (
    *("host", "port", "workers", "prefixes", "transport", "state", "log_level", "log_format"),
    *("metrics_host", "metrics_port", "tracing", "limits.in_flight", "limits.queue_size", "limits.queue_timeout"),
    *("files.folder", "files.bucket", "files.endpoint", "files.region"),
    *("files.access_key_id", "files.secret_access_key"),
)


def check(settings: Settings, hosts: list[str]) -> None:
    """`hosts` are those listened on, which systemd or an earlier config may have chosen."""
    for host in hosts:
        check_exposure(settings.model_copy(update={"host": host}))
    tls_context(settings)
    problems = []
    for upstream in settings.upstreams:
        try:
            check_credentials(upstream)
        except ConfigError as error:
            problems.append(f"\n  {upstream.name}: {error}")
        else:
            return  # One is enough: the others are logged when they fail to sign in, and are tried again.
    raise ConfigError(f"No upstream has usable credentials.{''.join(problems)}")


def why_refused(error: Exception) -> str:
    """Only a ConfigError's text is shown, since any other might hold a secret."""
    return str(error) if isinstance(error, ConfigError) else f"Reloading raised {type(error).__name__}."


def keep_fixed(running: Settings, fresh: Settings) -> tuple[Settings, list[str]]:
    """The fresh settings with those that need a restart put back, and the names of the ones that differed."""
    names = [name for name in NEED_RESTART if attrgetter(name)(running) != attrgetter(name)(fresh)]
    if bool(running.tls_cert_file) != bool(fresh.tls_cert_file):
        names += ["tls_cert_file", "tls_key_file"]
    for name in names:
        section, _, field = name.rpartition(".")
        kept = {field: attrgetter(name)(running)}
        fresh = fresh.model_copy(update={section: getattr(fresh, section).model_copy(update=kept)} if section else kept)
    return fresh, names
