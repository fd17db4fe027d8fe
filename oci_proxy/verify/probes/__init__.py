"""Every probe, in the order in which they run. Those that others need come first."""

from oci_proxy.verify.probes import basics, histories, hosted, media, options, replies, schemas, speech

PROBES = (
    *basics.PROBES,
    *options.PROBES,
    *schemas.PROBES,
    *histories.PROBES,
    *media.PROBES,
    *replies.PROBES,
    *hosted.PROBES,
    *speech.PROBES,
)
