"""Runs every script in examples/ as a user would, but with no network, and reads its output."""

import re
import runpy
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data_files import small_cifar, write_files

plt = pytest.importorskip("matplotlib.pyplot")

EXAMPLES = Path(__file__).parent.parent / "examples"

# How far each printed figure may lie from the expected one beside it. The runs that shuffle
# have the spread of independent runs; the rest must match to the last printed digits.
RECIPES = {
    "california_housing": [1e-5] * 4 + [1e-6] * 2,
    "hours_studied": [2e-6] * 3,
    "mnist_mlp": [0.003, 0.01],
    "mnist_raw_pixels": [0] * 6,
    "mnist_softmax": [0.001, 0.002],
}
OTHERS = {"cifar10_softmax", "digit_photo", "insurance_pricing", "pandas_table", "tfidf_text"}
OWN_LOOPS = {"numpy_loop": "numpy", "pytorch_drop_in": "torch"}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, request):
    def no_network(*_):
        pytest.fail("the example reached for the network")

    def run(name, *arguments):
        script = EXAMPLES / f"{name}.py"
        for loader, fixture in (("load_mnist", "mnist"), ("load_california_housing", "housing")):
            if loader in script.read_text(encoding="utf-8"):
                request.getfixturevalue(fixture)  # skips if FASTLIN_DATA lacks it
        monkeypatch.setattr(sys, "argv", [str(script), *arguments])
        runpy.run_path(str(script), run_name="__main__")
        output = capsys.readouterr().out
        for picture in re.findall(r"\w+\.png", output):
            with Image.open(picture) as image:
                assert np.std(image) > 0
        return output

    monkeypatch.setattr(socket, "getaddrinfo", no_network)
    monkeypatch.setattr(socket.socket, "connect", no_network)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    yield run
    plt.close("all")


def figures_after(label, output):
    return [float(figure) for figure in re.findall(rf"{label} +(-?[\d.]+)", output)]


def test_every_example_is_tested():
    assert {script.stem for script in EXAMPLES.glob("*.py")} == {*RECIPES, *OTHERS, *OWN_LOOPS}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_its_expected_figures(run, name):
    output = run(name)
    pairs = re.findall(r"(\S+) +\(expected (\S+)\)", output)
    for (value, expected), tolerance in zip(pairs, RECIPES[name], strict=True):
        assert abs(float(value) - float(expected)) <= tolerance * 1.001, output
    assert ".png" in output


def test_insurance_premiums_cover_the_claims(run):
    pytest.importorskip("pandas")
    output = run("insurance_pricing")
    assert "rate ratio" in output
    assert figures_after("premiums over claims", output) == pytest.approx([1, 1], abs=0.08)


def test_cifar10_on_a_small_stand_in(run, tmp_path, monkeypatch):
    write_files(tmp_path / "data" / "cifar10", small_cifar(rows=20)[0])
    monkeypatch.setenv("FASTLIN_DATA", str(tmp_path / "data"))
    assert figures_after("defaults: test accuracy", run("cifar10_softmax")) == [1]


@pytest.mark.usefixtures("cifar10")
def test_cifar10(run):
    output = run("cifar10_softmax")
    tutorial, defaults = figures_after("test accuracy", output)
    assert 0.15 < tutorial < 0.25 < 0.35 < defaults
    assert figures_after("loss", output) == [pytest.approx(5.4, abs=0.3)]


def test_digit_photo(run):
    assert "stand_in.jpg: 7 (" in run("digit_photo")


def test_digit_photo_explains_a_blank_page(run):
    Image.new("L", (50, 50), 200).save("blank.png")
    with pytest.raises(SystemExit, match=r"blank\.png shows no digit"):
        run("digit_photo", "blank.png")


def test_pandas_table_regresses_a_number(run):
    pytest.importorskip("pandas")
    baseline, linear, network = figures_after("test R²", run("pandas_table"))
    assert baseline <= 0 < 0.5 < linear < network


def test_pandas_table_classifies_a_text_column(run):
    pytest.importorskip("pandas")
    rows = ["gentoo;Biscoe;5000", "adelie;Dream;", "gentoo;;5200", "adelie;Dream;3700", ";Dream;1"]
    Path("table.csv").write_text("\n".join(["species;island;mass", *rows * 20]), "utf-8-sig")
    output = run("pandas_table", "table.csv", "species")
    assert figures_after("test accuracy", output)[1:] == [1, 1]


def test_tfidf_text(run):
    assert figures_after("test accuracy", run("tfidf_text"))[0] > 0.6
    Path("messages").write_text('spam\twin a "prize\nham\tsee you at lunch\n\n' * 20)
    output = run("tfidf_text", "messages")
    assert figures_after("test accuracy", output) == [1]
    assert re.search(r"^spam: (win|prize)", output, re.MULTILINE)


@pytest.mark.parametrize("name", OWN_LOOPS)
def test_a_loop_of_ones_own_learns_the_digits(run, name):
    pytest.importorskip(OWN_LOOPS[name])
    assert figures_after("test accuracy", run(name))[0] > 0.9
