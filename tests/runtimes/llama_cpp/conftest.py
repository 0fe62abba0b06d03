"""Fixtures for the tests of the llama.cpp runtime."""

import os

import pytest


@pytest.fixture
def write_shell_script():
    """Return a function that writes an executable script, for use as a fake llama-server."""
    if os.name != "posix":
        pytest.skip("needs a POSIX shell")

    def write_script(path, body):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    return write_script
