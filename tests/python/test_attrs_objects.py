"""`attrs` may be a dict in `expr` and an object in `steps`, as well as the text of one."""

import json

import pytest

from harness import Refusal

ATTRS = {"name": 'a "b"\\\n\u00e9', "data": [1, -2.5e-30, True, None], "ref": {"dtype": []}}


def saved_attrs(out):
    return json.loads((out.path / "a" / "zarr.json").read_text())["attributes"]


def test_a_dict_in_expr(out):
    more = "'range': arange(2) * 0.5, 'sum': sum([1, 2]), 'odd': (nan, -inf), 'day': datetime64('2008-01')"
    out.server.run(f"save('{out.prefix}a', ones(2), attrs={repr(ATTRS)[:-1]}, {more}}})")
    expected = {"range": [0.0, 0.5], "sum": 3, "odd": ["NaN", "-Infinity"], "day": "2008-01"}
    assert saved_attrs(out) == ATTRS | expected


def test_an_object_in_steps(out):
    step = {"id": "s", "op": "save", "args": [f"{out.prefix}a", [1, 2]], "kwargs": {"attrs": ATTRS}}
    out.server.request({"steps": [step]})
    assert saved_attrs(out) == ATTRS


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("d = {1: 2}", "must be a string"),
        ("d = {'z': 1j}", "JSON cannot hold"),
        ("d = {}; d['d'] = d", "nest"),
    ],
)
def test_what_json_cannot_hold_is_refused(out, program, words):
    with pytest.raises(Refusal, match=words):
        out.server.run(f"{program}; save('{out.prefix}a', ones(2), attrs=d)")
