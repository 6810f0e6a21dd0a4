"""The docs' commands run as pasted, their links lead somewhere, and the generated pages are current."""

import re

import pytest

import gpu_support
import op_reference
from harness import ROOT, docs

PAGES = [*docs.pages(ROOT), ROOT / "CHANGELOG.md"]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.gpu] if page.name == "gpu.md" else [])
        for page in PAGES
        if "```sh" in page.read_text()
    ],
)
def test_the_commands_run_as_pasted(page, start_server, request, tmp_path):
    server = request.getfixturevalue("start_gpu")() if "gpu" in request.keywords else start_server()
    docs.assert_examples_run(page, server, tmp_path)


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_op_reference_is_current(start_server):
    current = op_reference.PAGE.read_text() == op_reference.render(start_server())
    assert current, "docs/ops.md is stale: run .venv/bin/python tests/python/op_reference.py"


def test_the_table_of_gpu_support_is_current(gpu):
    current = gpu_support.PAGE.read_text() == gpu_support.render()
    assert current, "docs/gpu-support.md is stale: run .venv/bin/python tests/python/gpu_support.py"
