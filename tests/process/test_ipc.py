import asyncio
import socket

import pytest

from oci_proxy.ipc.channel import Channel
from oci_proxy.ipc.peers import Peers


async def test_a_slow_answer_does_not_keep_the_next_message_from_being_acted_on():
    asking, answering = [Channel(*await asyncio.open_connection(sock=end)) for end in socket.socketpair()]
    reloaded, draining = asyncio.Event(), asyncio.Event()
    serving = asyncio.create_task(
        answering.serve({"reload": lambda _: reloaded.wait(), "drain": lambda _: draining.set()})
    )
    asking.send(["reload", None])
    assert await asking.ask("drain") is None and draining.is_set()
    reloaded.set()
    assert await asking.receive() is True
    asking.close()
    await serving
    with pytest.raises(EOFError):
        await asking.ask("drain")


async def test_a_dead_workers_socket_is_passed_over(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(folder / "1.sock"))
    peers = Peers(folder)
    peers.answers["echo"] = lambda question: question
    assert await peers.ask("echo", "é") == ["é"]
