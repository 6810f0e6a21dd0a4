"""Cases for the moving windows. test_moving.py pins their accuracy and their schedules."""

from cases.draw import Draw, Generator, Generators
from cases.groups import with_gaps, with_plain_nan
from harness.grouped import STATISTICS

GENERATORS = Generators()


def _moving(name: str) -> Generator:
    def generate(d: Draw) -> str:
        shape = d.shape(1, 3)
        axis = d.between(-len(shape), len(shape) - 1)
        window = d.between(1, max(shape[axis], 1)) if d.chance(0.95) else d.one_of(0, shape[axis] + 1)
        least = d.between(1, max(window, 1)) if d.chance(0.95) else d.one_of(0, window + 1)
        is_spread = name in ("var", "std")
        call = d.call(
            f"move_{name}",
            with_gaps(d, shape),
            d.integer(window),
            min_count=d.maybe(least),
            axis=d.maybe(axis) if axis == -1 else axis,
            ddof=d.maybe(d.between(0, 1)) if is_spread else None,
        )
        # bottleneck's running totals leave a little of earlier windows, which a root makes large beside zero.
        call = with_plain_nan(d, f"square({call})" if name == "std" else call)
        return d.normwise(call, 40, 16) if is_spread or name == "mean" else call

    return generate


GENERATORS.update({name: _moving(name) for name in STATISTICS})

CORNERS = """
move_sum([1, 2, 3], 3)
move_sum([1, 2, 3], 1)
move_mean([nan, nan, 1], 2, 1)
move_max([-inf, -inf, 1, inf], 2)
move_var([1.0, 3, 7], 2, 1, ddof=-2)
move_sum([1, 2, 3], 2, axis=1)
move_sum([1, 2, 3], 2.0)
move_sum([], 1)
move_sum(3, 1)
"""
