"""Runs each page's Python blocks in order, in a process and a folder of their own."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(<!-- not run -->\n)?```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OPTIONAL = {"jax", "mpi4py", "onnx", "onnxruntime", "torch"}
WANTS_NETWORK = 77

LAUNCHER = f"""
import os, runpy, sys

def stay_offline(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit({WANTS_NETWORK})

sys.addaudithook(stay_offline)
runpy.run_path("page.py", run_name="__main__")
"""


def runnable_code(text):
    """With every line where it is on the page, so that a traceback points there."""
    code = ""
    for block in BLOCK.finditer(text):
        if not block[1]:
            code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n")) + block[2]
    return code


def run_offline(code, folder):
    (folder / "page.py").write_text(code, encoding="utf-8")
    return subprocess.run(
        [sys.executable, "-c", LAUNCHER],
        cwd=folder,
        env={**os.environ, "MPLBACKEND": "Agg"},
        capture_output=True,
        text=True,
        timeout=600,
    )


PAGES = {
    str(page.relative_to(ROOT)): code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (code := runnable_code(page.read_text(encoding="utf-8")))
}


@pytest.mark.parametrize("page", PAGES)
def test_page_runs(page, tmp_path, request):
    for module in OPTIONAL & set(re.findall(r"^(?:import|from) (\w+)", PAGES[page], re.MULTILINE)):
        pytest.importorskip(module)
    result = run_offline(PAGES[page], tmp_path)
    if result.returncode == WANTS_NETWORK:
        for dataset in ("mnist", "housing"):
            request.getfixturevalue(dataset)  # skips if FASTLIN_DATA lacks it
        pytest.fail("the page needs the network: mark that block with <!-- not run -->")
    assert result.returncode == 0, result.stderr


def anchors_of(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_within_the_project_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^) ]+)\)", page.read_text(encoding="utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_blocks_keep_their_lines_and_marked_ones_are_left_out():
    text = "Text\n```python\na = 1\n```\n<!-- not run -->\n```python\nb\n```\n```python\nc\n```\n"
    assert runnable_code(text) == "\n\na = 1\n\n\n\n\n\n\nc\n"


def test_a_page_cannot_open_a_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert run_offline(code, tmp_path).returncode == WANTS_NETWORK
