"""Random programs with loops, functions and aliases, against Python running the same text on NumPy."""

import numpy as np
import pytest

from cases.whole_programs import Program
from harness import Refusal, assert_same


def python(text, inputs):
    statements, last = text.rsplit("\n", 1)
    names = {name: array.copy() for name, array in inputs.items()}
    with np.errstate(all="ignore"):
        exec(statements, names)
        return eval(last, names)


# The largest matrices are cut into tiles and shared among threads.
@pytest.mark.parametrize(
    ("side", "statements", "count"), [(4, 3, 150), (6, 8, 200), (18, 6, 60), (70, 6, 40), (400, 5, 30)]
)
def test_a_random_program_means_what_it_does_in_python(server, seed, effort, side, statements, count):
    for index in range(count * effort):
        program = Program(f"{seed}/{side}/{index}", side, statements)
        expected = python(program.text, program.inputs)
        try:
            assert_same(server.run(program.text, **program.inputs), expected)
        except (AssertionError, Refusal) as error:
            raise AssertionError(f"program {index}: {error}\n{program.text}") from None
