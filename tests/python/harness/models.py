"""The programs on which the inference protocol is tested."""

from typing import Any

from harness.server import Server

_ROWS = {"dtype": "float32", "shape": [None, 3]}

# Each name has its versions, from 1.
MODELS: dict[str, list[dict[str, Any]]] = {
    "lab/scale": [
        {
            "expr": f"scaled = x * gain + {offset}; top = argmax(x, axis=1); total = sum(x > 0)",
            "inputs": {"x": _ROWS, "gain": {"dtype": "float32", "shape": [], "default": 2}},
            "outputs": ["scaled", "top", "total"],
        }
        for offset in (1, 10)
    ],
    "lab/flip": [{"expr": "y = x[::-1]", "inputs": {"x": {}}, "outputs": ["y"]}],
    "lab/ramp": [
        {
            "expr": "up = arange(n); none = up[:0]; down = -up",
            "inputs": {"n": {"dtype": "int64", "shape": []}},
            "outputs": ["up", "none", "down"],
        }
    ],
    "lab/spectrum": [
        {"expr": "z = fft.fft(x); size = abs(z)", "inputs": {"x": _ROWS}, "outputs": ["z", "size"]}
    ],
    "other/secret": [{"expr": "y = x + 1", "inputs": {"x": _ROWS}, "outputs": ["y"]}],
}


def publish_models(server: Server, token: str | None = None) -> None:
    """Publishes every version of each."""
    headers = {"authorization": f"Bearer {token}"} if token else {}
    for name, versions in MODELS.items():
        for program in versions:
            reply = server.http.put(f"/v1/programs/{name}", json=program, headers=headers)
            assert reply.is_success, reply.text
