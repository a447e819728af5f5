"""Ask the servers of a test's own cluster to run code, with and without its credentials."""

import asyncio
import contextlib
import http.client
import pickle
import ssl

from distributed import Security
from distributed.core import rpc

from .processes import PATIENCE_SECONDS

REFUSAL_SECONDS = 0.3  # Dask tries to connect again until its timeout, so this is what each refusal costs


async def _ask_to_touch(path, address, operation, context, timeout):
    call = {"function": pickle.dumps(path.touch), "args": pickle.dumps(()), "kwargs": pickle.dumps({})}
    async with rpc(address, connection_args={"ssl_context": context}, timeout=timeout) as server:
        await getattr(server, operation)(**call)


def _trusting(context):
    """A client that accepts any server, so that only the server can refuse the connection."""
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _client_context(security):
    return security.get_connection_args("client")["ssl_context"]


def assert_only_its_owner_can_run_code(client, folder):
    """On the scheduler, the nanny and the worker of a cluster with one worker, on loopback."""
    ((worker, details),) = client.scheduler_info()["workers"].items()
    servers = {client.scheduler.address: "run_function", details["nanny"]: "run", worker: "run"}
    strangers = [
        ("tcp", None),
        ("tls", _trusting(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))),
        ("tls", _trusting(_client_context(Security.temporary()))),
    ]
    proof = folder / "code-has-run"
    for address, operation in servers.items():
        assert address.startswith("tls://127.0.0.1:")
        for protocol, context in strangers:
            with contextlib.suppress(OSError):
                asyncio.run(_ask_to_touch(proof, address.replace("tls", protocol), operation, context, REFUSAL_SECONDS))
            assert not proof.exists()
        asyncio.run(_ask_to_touch(proof, address, operation, _client_context(client.security), PATIENCE_SECONDS))
        assert proof.exists()
        proof.unlink()


def assert_no_web_pages(client):
    """On the HTTP ports of that scheduler and that worker."""
    scheduler = client.scheduler_info()
    (worker,) = scheduler["workers"].values()
    for server in (scheduler, worker):
        connection = http.client.HTTPConnection("127.0.0.1", server["services"]["dashboard"])
        for page in ("/health", "/info/main/logs.html", "/json/identity.json"):
            with contextlib.closing(connection):
                connection.request("GET", page)
                assert connection.getresponse().status == 404
