"""Whatever is passed for any parameter of any op, the answer is a result or a proper refusal."""

import ast

NUMBERS = [
    "0",
    "-1",
    "2**31",
    "2**62",
    "2**63 - 1",
    "-2**63",
    "2**64",
    "-2**127 + 1",
    "1e308",
    "nan",
    "-inf",
    "1j",
]
OTHERS = ["None", "True", "...", "'text'", "''", "float32", "slice(None, None, -2**63)", "slice(0.5, 'a')"]
SEQUENCES = [
    "[]",
    "()",
    "[[]]",
    "[None]",
    "[[1], 2]",
    "(2**62, 2**62)",
    "(0, 2**63 - 1)",
    "[-2**63]",
    "(1,) * 33",
]
TENSORS = [
    "array(1)",
    "array([2**64 - 1], uint64)",
    "ones((1,) * 32, int8)",
    "zeros((0, 2**62), bool)",
    "zeros((2**31, 2**31, 0), int8)",
    "full((2, 2), nan, bfloat16)",
]


def variants(op, value):
    """The op's example, with `value` for each parameter in turn."""
    for position, param in enumerate(op["params"]):
        tree = ast.parse(op["example"])
        names = [op["name"], *op["aliases"]]
        for call in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
            if ast.unparse(call.func) in names:
                odd = ast.parse(value, mode="eval").body
                if position < len(call.args) or param["variadic"]:
                    call.args[position : position + 1] = [odd]
                else:
                    others = [keyword for keyword in call.keywords if keyword.arg != param["name"]]
                    call.keywords = [*others, ast.keyword(param["name"], odd)]
                yield ast.unparse(tree)
                break


def test_no_argument_breaks_an_op(start_server):
    server = start_server("--memory", "256MiB", "--max-result", "1MiB", "--timeout", "20s")
    expected = {
        "invalid_argument",
        "unsupported_dtype",
        "out_of_bounds",
        "linalg_failed",
        "too_large",
        "not_found",
        "conflict",
    }
    faults = []
    for op in server.catalogue():
        for expr in (
            expr for value in NUMBERS + OTHERS + SEQUENCES + TENSORS for expr in variants(op, value)
        ):
            reply = server.http.post("/v1/run?format=arrow", json={"expr": expr})
            if not reply.is_success and reply.json()["code"] not in expected:
                faults.append(f"{expr}: {reply.json()['detail']}")
    assert not faults, "\n".join(faults)
