"""Times the console as it redraws a large stored array in headless Chromium."""

import re
import statistics

from bench import report
from bench.measure import hardware
from harness import Server
from harness.console import Console, chromium

_SIDE = 16_384
_REDRAWS = 9


def section() -> str:
    """The table, and what it was measured on."""
    lines = [["Redrawing 16,384² float32", "ms", "Moved"]]
    with Server() as server, chromium() as browser:
        server.run(f'i = arange({_SIDE}, dtype=float32) / 300; save("m", sin(i) * cos(i[:, None]))')
        console = Console(browser, server, viewport={"width": 1920, "height": 1080})
        for title, expr, per_pixel, away, back in [
            ("heat map, all of it", 'load("m")', "sample", "+", "0"),
            ("heat map, a sixteenth of each side", 'load("m")', "sample", "0+++", "+"),
            ("heat map, all of it, with the mean in each pixel", 'load("m")', "mean", "+", "0"),
            ("as one line, a sixteenth of it", 'load("m").ravel()', None, "0+++", "+"),
        ]:
            console.run(expr)
            if per_pixel:
                console.result.get_by_label("Per pixel").select_option(per_pixel)
            times = []
            for _ in range(_REDRAWS):
                for keys in (away, back):
                    console.canvas.press_sequentially(keys)
                    console.settle()
                moved, time, unit = re.findall(r"· (.*) in (\S+) (m?s)", console.summary.inner_text())[0]
                times.append(float(time) * (1000 if unit == "s" else 1))
            lines.append([title, f"{statistics.median(times):.0f}", moved])
    return f"{report.markdown(lines)}\n{hardware()}"
