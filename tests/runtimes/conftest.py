"""Fixtures for the tests of HTTP clients."""

import threading

import pytest


@pytest.fixture
def run_server():
    """Return a function that serves an `HTTPServer` on a thread until the test ends."""
    servers = []

    def start_thread(server):
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start_thread
    for server in servers:
        server.shutdown()
        server.server_close()
