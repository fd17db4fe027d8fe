"""What can be configured, and how it is read."""

from oci_proxy.settings.loading import find_config, load_settings
from oci_proxy.settings.models import ModelDefinition, Profile
from oci_proxy.settings.root import Settings
from oci_proxy.settings.sections import ApiKey, Limits, Team, UpstreamSettings

__all__ = [
    "ApiKey",
    "Limits",
    "ModelDefinition",
    "Profile",
    "Settings",
    "Team",
    "UpstreamSettings",
    "find_config",
    "load_settings",
]
