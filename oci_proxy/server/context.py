"""The keys under which handlers find the application's services and their own request."""

from aiohttp import web

from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.ipc.peers import Peers

GATEWAY = web.AppKey("gateway", Gateway)
PEERS = web.AppKey("peers", Peers)
CALLER = web.RequestKey("caller", Caller)
RECORD = web.RequestKey("record", RequestRecord)
