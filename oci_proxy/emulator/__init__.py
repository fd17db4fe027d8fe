"""A local OCI Generative AI. It shares no code with the proxy, so that one cannot hide the other's mistakes."""

from oci_proxy.emulator.answers import Says
from oci_proxy.emulator.failures import Failure
from oci_proxy.emulator.identity import Identity
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.playback import Script
from oci_proxy.emulator.quotas import Quota
from oci_proxy.emulator.server import Emulator
from oci_proxy.emulator.state import Record, Total

__all__ = ["Emulator", "Failure", "Identity", "Model", "Quota", "Record", "Says", "Script", "Switches", "Total"]
