"""The console in headless Chromium: what it shows is what NumPy computes."""

import json
import re
import subprocess
import sys
from urllib.parse import quote

import matplotlib
import numpy as np
import pytest
import skimage.data
import sleepecg
import zarr
from playwright.sync_api import expect

from harness import tool
from harness.client import client_environment
from harness.console import Console, chromium
from harness.metrics import scrape
from harness.waiting import eventually


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def open_console(browser, start_server):
    opened = []

    def open_(*flags, **options):
        opened.append(Console(browser, start_server(*flags), **options))
        return opened[-1]

    yield open_
    for console in opened:
        console.page.context.close()
        assert console.faults == []


@pytest.fixture
def console(open_console):
    return open_console()


def reading(text):
    """The key and the values of a readout such as `[3:9] = 1 … 2`."""
    keys, values = re.fullmatch(r"\w*\[(.*)\] = (.*)", text).groups()
    key = [slice(*map(int, part.split(":"))) if ":" in part else int(part) for part in keys.split(", ")]
    return tuple(key), [float(value) for value in re.split(" … |, ", values)]


def cells(console):
    rows = console.result.get_by_role("region", name="Values").locator("tbody tr").all()
    return [row.locator("td").all_inner_texts() for row in rows]


def test_a_dropped_ecg_is_plotted_zoomed_and_computed_on(console, tmp_path):
    ecg = sleepecg.get_toy_ecg()[0]
    np.save(tmp_path / "ecg.npy", ecg)
    console.drop(tmp_path / "ecg.npy")
    expect(console.editor).to_have_value('load("ecg")')
    expect(console.result).to_contain_text("float64 · 108,000 · 864 kB")
    expect(console.page.get_by_role("region", name="Arrays")).to_contain_text("ecg")
    console.settle()
    assert console.region() == [range(len(ecg))]
    key, values = reading(console.point(0.3))
    assert values == [ecg[key].min(), ecg[key].max()]

    console.zoom(9)
    (region,) = console.region()
    assert 200 < len(region) < 220
    assert abs(region.start - key[0].start) < 300
    key, values = reading(console.point(0.6))
    assert values == [ecg[key]]

    console.run('x = load("ecg")\nflatnonzero(diff(x) > 0.5)[:5]')
    assert cells(console) == [[str(index)] for index in np.flatnonzero(np.diff(ecg) > 0.5)[:5]]
    expect(console.result).to_contain_text(re.compile(r"ran on the CPU in [\d.]+ m?s"))
    console.result.get_by_text("Plan").click()
    expect(console.result).to_contain_text("where the data decides a shape")


@pytest.mark.parametrize(
    "program",
    ["print(x)", "print(x)\nfor i in range(2): pass", "{'a b': x}", "def f(): return {'k': x}\nf()"],
)
def test_printed_and_named_outputs_are_plotted(console, program):
    console.run(f"x = arange(900) * 3\n{program}")
    key, values = reading(console.point())
    under = np.arange(900)[key] * 3
    assert set(values) == {under.min(), under.max()}


def test_a_lone_spike_shows_wherever_it_is(console):
    for place in (0, 500_001, 1_000_002):
        console.run(f"x = zeros(1_000_003); x[{place}] = 1; x[7:5000] = nan; x")
        top = console.pixels()[:60, 64:].astype(int)
        inked = np.flatnonzero(((top[..., 1] - top[..., 0] > 40) & (top[..., 3] > 100)).any(axis=0))
        assert abs(inked.mean() / (top.shape[1] - 32) - place / 1_000_003) < 0.005


def test_a_heat_map_has_matplotlibs_colours_and_the_values_under_the_pointer(console):
    x = skimage.data.camera()[:509, :503].repeat(3, 0).repeat(3, 1).astype(np.float32) / 7
    x[:200, :200] = np.nan
    console.server.put("camera", x)
    console.panel("Arrays").get_by_role("button", name="camera").click()
    expect(console.summary).to_contain_text("[0:1527, 0:1509], one of each")
    key, values = reading(console.point())
    assert np.float32(values[0]) == x[key]
    for name in ("mean", "min", "max"):
        console.result.get_by_label("Per pixel").select_option(name)
        expect(console.summary).to_contain_text(f"{name} of each")
        key, values = reading(console.point(0.45, 0.6))
        assert values == pytest.approx([getattr(x[key], name)()], rel=1e-6)

    console.zoom(4)
    rows, columns = console.region()
    assert 90 < len(rows) < 100
    assert key[0].start in rows
    assert key[1].start in columns

    console.run("[[0, 0.3, 1], [nan, 0.6, 1], [0, 0, 1]]")
    console.button("Heat map").click()
    console.settle()
    pixels = console.pixels()
    middle = pixels[pixels.shape[0] // 2 - 10]
    assert tuple(middle[len(middle) // 2]) == matplotlib.colormaps["viridis"](0.6, bytes=True)
    assert middle[len(middle) // 2 - pixels.shape[0] // 3, 3] == 0
    assert console.point() == "[1, 1] = 0.6"


def test_an_image_keeps_its_colours(console):
    x = skimage.data.astronaut()
    console.server.put("astronaut", x)
    console.run('load("astronaut")')
    expect(console.button("Image")).to_have_attribute("aria-pressed", "true")
    key, values = reading(console.point())
    assert values == list(x[key])


def test_higher_ranks_get_sliders_named_after_their_dims(open_console, tmp_path):
    x = np.arange(5 * 6 * 70 * 80).reshape(5, 6, 70, 80) + 2**60
    zarr.create_array(tmp_path / "x.zarr", data=x, dimension_names=["time", "level", "y", "x"])
    console = open_console("--mount", f"data={tmp_path}")
    console.page.get_by_role("button", name="data/x.zarr").click()
    console.result.get_by_label("time", exact=True).fill("3")
    console.result.get_by_label("level", exact=True).press("ArrowRight")
    console.settle()
    key, _ = reading(text := console.point())
    assert key[:2] == (3, 1)
    assert text.endswith(f"= {x[key]}")


def test_channels_are_lines_along_the_long_axis_and_the_view_outlives_an_edit(console):
    console.run("arange(10_000).reshape(5000, 2)")
    console.result.get_by_label("axis 1", exact=True).fill("1")
    console.run("-arange(10_000).reshape(5000, 2)")
    (rows, column), values = reading(console.point())
    assert column == 1
    assert values == [1 - 2 * rows.stop, -1 - 2 * rows.start]
    console.result.get_by_label("Axes").select_option("axis 1")
    expect(console.summary).to_contain_text("[0:2]")


def test_values_that_could_not_be_replaced_keep_their_own_indices(console):
    console.run("broadcast_to(arange(5.0)[:, None, None], (5, 50, 50))")
    console.page.route("**/v1/run?format=raw", lambda route: route.abort())
    console.result.get_by_label("axis 0", exact=True).fill("3")
    expect(console.summary).to_contain_text("does not answer")
    expect(console.canvas).to_have_class("stale")
    key, values = reading(console.point())
    assert (key[0], values) == (0, [0])


@pytest.mark.parametrize(
    "later", [np.ones((10, 10)), np.ones((50, 200)), np.ones(100), np.full((100, 100), 1j)]
)
def test_an_array_that_changes_its_shape_or_dtype_is_not_drawn_as_before(console, later):
    console.server.put("v", np.ones((100, 100)))
    console.run('load("v")')
    console.server.put("v", later)
    console.canvas.press("+")
    expect(console.summary).to_contain_text("has changed. Run the program again.")


@pytest.mark.parametrize(
    ("expr", "shown"),
    [
        ("array([[2**63 - 1, -5]])", [["9223372036854775807", "-5"]]),
        ("float32([0.1, nan, -inf])", [["0.1"], ["nan"], ["-inf"]]),
        ("[True, False]", [["True"], ["False"]]),
        ("[1 - 2j]", [["1-2j"]]),
    ],
)
def test_a_small_result_is_an_exact_table(console, expr, shown):
    console.run(expr)
    assert cells(console) == shown


@pytest.mark.parametrize(
    "expr",
    [
        "  x = arange(5000)  # indented\n\n  x += 1",
        "x = arange(5000) + 1; x[0] = 1",
        "x, float32 = arange(5000) + 1, 0",
        "(arange(5000) + 1).astype(complex64) * 1j;",
        "((arange(5000) + 1, 2), 3)",
    ],
)
def test_any_last_statement_can_be_plotted(console, expr):
    console.run(expr)
    (key,), values = reading(console.point())
    assert values == [key.start + 1, key.stop]


def test_a_program_that_saves_runs_once(console):
    console.server.put("n", np.zeros(10_000))
    console.run('y = load("n") + 1; save("n", y); y')
    console.result.get_by_role("button", name="n", exact=True).click()
    expect(console.summary).to_contain_text("[0:10000]")
    assert (console.server.get("n") == 1).all()


def test_an_error_points_into_the_program(console):
    console.run("arange(3)")
    console.run('x = arange(10)\ns = "😀"; y = take(x, [12])')
    expect(console.error).to_contain_text("index 12 is out of bounds for axis 0 with size 10")
    expect(console.error.locator("mark")).to_have_text("take")
    assert (
        console.editor.evaluate("area => area.value.slice(area.selectionStart, area.selectionEnd)") == "take"
    )
    expect(console.result).to_have_text("No result.")
    console.run("1 + 1")
    expect(console.page.locator("#error")).to_be_hidden()
    expect(console.result.locator(".scalar")).to_have_text("2")


def test_an_upload_asks_before_it_replaces_and_says_why_it_fails(console, tmp_path):
    console.server.put("x", np.zeros(2))
    np.save(tmp_path / "x.npy", np.ones(2))
    console.drop(tmp_path / "x.npy")
    console.button("Cancel").click()
    expect(console.page.locator("progress")).to_have_count(0)
    assert console.server.get("x").tolist() == [0, 0]
    console.drop(tmp_path / "x.npy")
    console.button("Replace").click()
    expect(console.editor).to_have_value('load("x")')
    assert console.server.get("x").tolist() == [1, 1]

    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    console.page.locator("input[type=file]").set_input_files(tmp_path / "cut.npy")
    expect(console.page.locator("#uploads")).to_contain_text(re.compile(r"cut\.npy: .*cut short"))


def test_names_and_attributes_stay_text(open_console, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    names = [markup, '"); save("made", 1) #\\', "a'b?c=%2F&d#e {f}\u2028"]
    zarr.create_array(tmp_path / "z", data=np.ones((2, 3, 3)), attributes={markup: "<b>bold</b>"})
    metadata = json.loads((tmp_path / "z/zarr.json").read_text())
    (tmp_path / "z/zarr.json").write_text(json.dumps({**metadata, "dimension_names": [markup, "y", "x"]}))
    (tmp_path / markup).write_bytes(b"GRIB")
    console = open_console("--mount", f"m={tmp_path}")
    for value, name in enumerate(names):
        console.server.put(quote(name, safe=""), np.array(value))
    entries = console.panel("Arrays").locator("li bdi")
    expect(entries).to_have_count(4)
    expect(console.panel("Arrays")).to_contain_text(f"“m/{markup}” cannot be read: it is a GRIB file")
    assert entries.all_text_contents() == sorted([*names, "m/z"])
    for value, name in enumerate(names):
        entries.nth(sorted([*names, "m/z"]).index(name)).click()
        expect(console.result.locator(".scalar")).to_have_text(str(value))
        assert console.result.get_by_role("heading").text_content() == name
    entries.last.click()
    console.result.get_by_text("Metadata").click()
    expect(console.result.get_by_role("row", name=f"{markup} <b>bold</b>", exact=True)).to_be_visible()
    expect(console.result.get_by_role("slider", name=markup)).to_be_visible()
    console.run(f"load({markup + 'x'!r})")
    expect(console.error).to_contain_text(markup)
    expect(console.page.locator("#console img, #result b")).to_have_count(0)
    assert len(console.server.http.get("/v1/arrays").json()["arrays"]) == 4


def test_the_policy_is_strict_and_holds(console):
    policy = console.server.http.get("/").headers["content-security-policy"]
    sources = {source for rule in policy.split("; ") for source in rule.split()[1:]}
    assert policy.startswith("default-src 'none'")
    assert sources == {"'none'", "'self'", "'script'"}
    attempt = "() => { try { document.body.innerHTML = '<p>'; } catch (error) { return error.name; } }"
    assert console.page.evaluate(attempt) == "TypeError"
    console.faults.clear()


def test_a_view_of_a_gigabyte_moves_under_4_mb_on_the_largest_screen(open_console):
    console = open_console(viewport={"width": 2560, "height": 1440}, device_scale_factor=2)
    console.server.run('i = arange(16384, dtype=float32); save("big", i[:, None] - i)')

    def sent():
        return sum(value for name, value in scrape(console.server).items() if "sent_bytes" in name)

    before = sent()
    console.run('load("big")')
    (row, column), values = reading(console.point())
    assert values == [row - column]
    for _ in range(2):
        eventually(lambda before=before: sent() - before > 2e6)
        assert sent() - before < 4e6
        before = sent()
        console.zoom(1)


def test_a_superseded_request_is_cancelled(console):
    def cancelled():
        return sum(value for name, value in scrape(console.server).items() if "cancelled" in name)

    console.editor.fill("sin(arange(10**13) / 1e11)")
    console.button("Run").click()
    # A sample is drawn while the server reads every element, which it would never finish.
    expect(console.summary).to_have_text("Loading…")
    eventually(console.point)
    console.zoom(30)
    assert len(console.region()[0]) < 10_000
    eventually(lambda: cancelled() >= 1)

    before = cancelled()
    console.canvas.press("0")
    console.result.get_by_role("button", name="Stop").click()
    expect(console.summary).to_have_text("Stopped.")
    eventually(lambda: cancelled() > before)

    before = cancelled()
    console.editor.fill("sin(arange(10**13)).sum()")
    console.button("Run").click()
    console.button("Stop").click()
    eventually(lambda: cancelled() > before)


def test_every_example_works_on_an_empty_server(console):
    examples = console.page.get_by_role("region", name="Examples").get_by_role("button")
    expect(examples).to_have_count(6)
    for example in examples.all():
        example.click()
        console.settle()
        expect(console.page.locator(".bad")).to_have_count(0)
        expect(console.result.locator("canvas, td").first).to_be_visible()


def test_an_op_is_found_and_tried_with_the_keyboard_alone(console):
    console.button("Ops").press("Enter")
    ops = console.page.get_by_role("region", name="Ops")
    ops.get_by_role("searchbox").press_sequentially("np.cumsum")
    expect(ops.get_by_role("button").first).to_contain_text("cumsum(")
    console.page.keyboard.press("Tab")
    console.page.keyboard.press("Enter")
    expect(console.editor).to_have_value(re.compile("cumsum"))

    console.run("arange(1000) * 2")
    for key in ("+", "+", "ArrowRight"):
        console.canvas.press(key)
    console.settle()
    assert console.region() == [range(374, 626)]
    key, values = reading(console.readout.inner_text())
    assert key[0] > 500
    assert values == [2 * key[0]]


def test_a_token_is_asked_for_and_left_out_of_what_is_copied(open_console, tmp_path):
    (tmp_path / "tokens").write_text("s3cret read\n")
    console = open_console("--token-file", str(tmp_path / "tokens"))
    for token, prompt in (("wrong", "kept in this tab only"), ("s3cret", "does not know that token")):
        expect(console.page.get_by_role("dialog")).to_contain_text(prompt)
        console.page.get_by_label("Token", exact=True).fill(token)
        console.page.keyboard.press("Enter")
    expect(console.page.get_by_role("dialog")).to_have_count(0)

    env = {**client_environment(console.server), "ARRAYD_TOKEN": "s3cret"}
    for expr in ("x = arange(3)\nx * 7", "s = 'it\\'s $HOME `x` \"\"\"'\narange(3) * 7  # '"):
        console.run(expr)
        assert cells(console) == [["0"], ["7"], ["14"]]
        for name, command, printed in (("curl", "bash", "[0,7,14]"), ("Python", sys.executable, "14]")):
            tool("curl")
            console.button(f"Copy as {name}").click()
            text = console.page.get_by_role("dialog").get_by_role("textbox").input_value()
            console.button("Close").click()
            assert "s3cret" not in text
            assert printed in subprocess.check_output([command, "-c", text], env=env, text=True)


def test_the_reference_shows_every_operation(console):
    console.page.get_by_role("link", name="API reference").click()
    paths = console.server.http.get("/openapi.json").json()["paths"]
    expect(console.page.locator("#reference .method")).to_have_count(sum(map(len, paths.values())))
    console.page.get_by_text("Stores an array.").click()
    # A PATCH has the same parameter, and comes later.
    ttl = console.page.get_by_text("Drops the array after this many seconds without use.").first
    expect(ttl).to_be_visible()


def test_dark_follows_the_system_until_it_is_switched(open_console):
    console = open_console(color_scheme="dark")
    expect(console.page.locator("body")).to_have_css("background-color", "rgb(17, 20, 25)")
    console.button("Switch between light and dark").click()
    expect(console.page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
