"""Whether a proxy that others can reach will ask them for a key."""

from contextlib import closing

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings import Settings
from oci_proxy.state.directory import Directory, catch_up
from oci_proxy.state.location import is_absent, make_store
from oci_proxy.state.store import Store, StoreError, run_work

TIMEOUT = 5


def check_exposure(settings: Settings) -> None:
    """Like `Settings.check_exposure`, but keys in the store count too. The store is read only if that decides it."""
    try:
        settings.check_exposure()
    except ConfigError as refusal:
        if is_absent(settings.state):
            raise
        with closing(make_store(settings.state, TIMEOUT, read_only=True)) as store:
            try:
                stored = read_directory(store)
            except StoreError as error:
                raise ConfigError(f"{refusal} The store may hold keys, but cannot be read: {error.cause}.") from None
        if not (stored.is_locked or stored.has_keys):
            raise


def read_directory(store: Store) -> Directory:
    """Changes nothing, whatever the store's format."""
    return store.transact(
        lambda tx: run_work(lambda tx: catch_up(tx, Directory()), tx) if tx.version else Directory(), ()
    )
