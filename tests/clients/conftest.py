"""The server of these tests, which python/test_inference_clients.py starts and publishes its models on."""

import os

import pytest


@pytest.fixture(scope="session")
def address() -> str:
    return os.environ["ARRAYD_ADDRESS"]


@pytest.fixture
def headers() -> dict[str, str]:
    """Those of a token that may only call the programs under `lab/`."""
    return {"authorization": f"Bearer {os.environ['ARRAYD_TOKEN']}"}
