"""Connections that use our credentials."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from featurize.extraction.executors.tls import temporary_credentials


def connected_pair(credentials):
    server_context = credentials.get_listen_args("scheduler")["ssl_context"]
    client_context = credentials.get_connection_args("worker")["ssl_context"]
    server_end, client_end = socket.socketpair()
    with ThreadPoolExecutor(1) as pool:
        server = pool.submit(server_context.wrap_socket, server_end, server_side=True)
        client = client_context.wrap_socket(client_end)
        return server.result(), client


def test_a_write_to_a_dead_worker_leaves_other_connections_alone():
    credentials = temporary_credentials()
    to_dead_worker, dead_worker = connected_pair(credentials)
    to_healthy_worker, healthy_worker = connected_pair(credentials)
    with to_dead_worker, to_healthy_worker, healthy_worker:
        to_healthy_worker.setblocking(False)
        dead_worker.close()
        with pytest.raises((BrokenPipeError, ssl.SSLEOFError)):
            to_dead_worker.send(b"task")
        with pytest.raises(ssl.SSLWantReadError):  # which says only that nothing has arrived
            to_healthy_worker.recv(1)
