"""Publishes and calls programs over REST."""

from typing import Any

import httpx
import numpy as np

from harness import wire
from harness.dtypes import Array
from harness.server import Refusal, Server


def declare(dtype: str | None, *shape: int | None, **more: Any) -> dict[str, Any]:
    """A declared input."""
    return {"dtype": dtype, "shape": list(shape), **more}


class Programs:
    """The published programs of a server, as one token sees them."""

    def __init__(self, server: Server, token: str | None = None) -> None:
        self.server = server
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """The reply to any request, unless it is refused."""
        reply = self.server.http.request(method, path, headers=self.headers, **options)
        if not reply.is_success:
            raise Refusal(reply)
        return reply

    def publish(self, name: str, expr: str, inputs: dict[str, Any] | None = None, **fields: Any) -> Any:
        """The description of the new version."""
        return self.send(
            "PUT", f"/v1/programs/{name}", json={"expr": expr, "inputs": inputs, **fields}
        ).json()

    def describe(self, name: str, **query: Any) -> Any:
        """The description of a version."""
        return self.send("GET", f"/v1/programs/{name}", params=query).json()

    def names(self) -> list[str]:
        """The names in the listing."""
        return [program["name"] for program in self.send("GET", "/v1/programs").json()["programs"]]

    def delete(self, name: str, **query: Any) -> None:
        """Drops a version, or all of them."""
        self.send("DELETE", f"/v1/programs/{name}", params=query)

    def outputs(self, name: str, version: int | None = None, /, **inputs: Any) -> dict[str, Array]:
        """The outputs of a call, by name. Arrays go as npy files, and then any other input as text."""
        query = {"format": "arrow"} | ({} if version is None else {"version": str(version)})
        files = {
            key: wire.encode(np.asarray(value))
            for key, value in inputs.items()
            if isinstance(value, np.ndarray | np.generic)
        }
        plain = {key: str(value) for key, value in inputs.items() if key not in files}
        body: dict[str, Any] = {"files": files, "data": plain} if files else {"json": inputs}
        return wire.decode(self.send("POST", f"/v1/programs/{name}", params=query, **body).content)

    def call(self, name: str, version: int | None = None, /, **inputs: Any) -> Array:
        """The only output of a call."""
        (result,) = self.outputs(name, version, **inputs).values()
        return result

    def put(self, name: str, array: Array) -> None:
        """Stores an array."""
        self.send("PUT", f"/v1/arrays/{name}", content=wire.encode(array))
