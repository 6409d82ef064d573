"""The examples of the README and the manual run, and their links and name lists are current.

A page's code blocks run in order, in one namespace and one temporary directory. A `text` block
directly after a `python` block is its expected output.
"""

import inspect
import re
import shlex
import shutil
import tomllib
from itertools import pairwise
from pathlib import Path

import dask
import matplotlib
import pytest
from clusters import start_cluster
from cuda_devices import find_gpu, use_device
from cuda_simulator import SimulatedDevice
from markdown_it import MarkdownIt
from matplotlib import pyplot

import boostwood
from boostwood.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "examples/README.md",
    *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md")),
]
OPTIONAL_MODULES = ("mlflow", "onnxruntime", "optuna", "shap")
matplotlib.use("Agg")


def read_page(page):
    return (ROOT / page).read_text("utf-8")


def parse_commands(script):
    """Return the arguments of each command in a shell block, without `.venv/bin/`."""
    lines = script.replace("\\\n", " ").replace("&&", "\n").replace(".venv/bin/", "").splitlines()
    return [arguments for line in lines if (arguments := shlex.split(line, comments=True))]


def run_command(arguments, scheduler_address):
    """Run a boostwood command. Of other commands, check the repository files and extras."""
    if arguments[0] == "boostwood":
        arguments = [scheduler_address if a == "$DASK_SCHEDULER_ADDRESS" else a for a in arguments]
        if "--scheduler" in arguments:
            assert arguments[arguments.index("--scheduler") + 1] == scheduler_address
        with pytest.raises(SystemExit) as exit_info:
            main(arguments[1:])
        assert exit_info.value.code == 0, shlex.join(arguments)
        return
    extras = tomllib.loads(read_page("pyproject.toml"))["project"]["optional-dependencies"]
    for argument in arguments:
        if argument.startswith(("benchmarks/", "tests/")):
            assert any(ROOT.glob(argument)), argument
        elif argument.startswith(".["):
            assert set(argument[2:-1].split(",")) <= set(extras), argument


@pytest.fixture
def scheduler_address(page):
    """Start a loopback cluster for the page that needs one, as the default of `Client()`."""
    if "DASK_SCHEDULER_ADDRESS" not in read_page(page):
        yield None
        return
    with start_cluster(1) as client, dask.config.set(scheduler_address=client.scheduler.address):
        yield client.scheduler.address


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", PAGES)
def test_page_examples_run(page, scheduler_address, tmp_path, monkeypatch, capsys, request):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    request.addfinalizer(lambda: pyplot.close("all"))
    if page == "docs/gpu.md":
        use_device(monkeypatch, find_gpu() or SimulatedDevice())

    namespace, missing_modules = {"__name__": "__main__"}, []
    for token, next_token in pairwise([*MarkdownIt().parse(read_page(page)), None]):
        if token.type != "fence":
            continue
        assert token.info in ("python", "sh", "text"), f"{page}:{token.map[0] + 1}"
        if token.info == "sh":
            for arguments in parse_commands(token.content):
                run_command(arguments, scheduler_address)
        elif token.info == "python":
            capsys.readouterr()
            source = "\n" * (token.map[0] + 1) + token.content  # keeps the page's line numbers
            try:
                exec(compile(source, ROOT / page, "exec"), namespace)
            except ModuleNotFoundError as error:
                if error.name not in OPTIONAL_MODULES:
                    raise
                missing_modules.append(error.name)
                continue
            if next_token and next_token.info == "text":
                assert capsys.readouterr().out.strip() == next_token.content.strip()
    if missing_modules:
        pytest.skip(f"All blocks ran except those that import {missing_modules}.")


def list_anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"


@pytest.mark.parametrize("page", PAGES)
def test_repository_paths_exist(page):
    paths = re.findall(
        r"(?<![\w/])(?:benchmarks|examples|tests)/[\w/*]+(?:\.\w+)?", read_page(page)
    )
    assert [path for path in paths if not any(ROOT.glob(path))] == []


@pytest.mark.parametrize("page", ["docs/reference.md", "docs/api.rst"])
def test_reference_lists_all_public_names(page):
    names = {*boostwood.__all__, *(f"plot.{name}" for name in boostwood.plot.__all__)}
    assert names <= set(re.findall(r"(?:boostwood\.|`(?!boostwood))([\w.]+)", read_page(page)))


@pytest.mark.parametrize("estimator_class", [boostwood.BoostClassifier, boostwood.BoostRegressor])
def test_boosting_page_lists_all_parameters(estimator_class):
    section = read_page("docs/boosting.md").split("\n## Parameters\n")[1].split("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\|([^|]+)", section, re.MULTILINE))
    names = {*estimator_class().get_params(), *inspect.signature(estimator_class.fit).parameters}
    assert names - {"self", "X", "y"} <= set(re.findall(r"`(\w+)`", first_cells))


def test_architecture_page_names_existing_modules():
    modules = [f"/{path.as_posix()}" for path in (ROOT / "src" / "boostwood").rglob("*.py")]
    names = re.findall(r"`(?!tests/)([\w/]+\.py)`", read_page("docs/architecture.md"))
    assert [name for name in names if not any(m.endswith(f"/{name}") for m in modules)] == []
