# It needs the release installed, so only `make test-upgrade` runs it.
collect_ignore = ["test_upgrade.py"]
