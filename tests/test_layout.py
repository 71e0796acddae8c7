"""The shape of the package: which way its imports run, what loads when, and what the wheel holds."""

import ast
import shutil
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import phistar as ps

ROOT = Path(__file__).parents[1]
HOMES = {"src/phistar": "phistar", "models": "phistar/models", "inference": "phistar/inference"}
LINKS = [ROOT / "src/phistar/models", ROOT / "src/phistar/inference"]
# Every file of the package, by its path in the wheel.
FILES = {
    f"{target}/{path.relative_to(ROOT / home).as_posix()}": path
    for home, target in HOMES.items()
    for path in (ROOT / home).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts and not {path, *path.parents} & {*LINKS}
}
MODULES = {
    name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
    for name, path in FILES.items()
    if name.endswith(".py")
}
# What each part may import, besides itself.
ALLOWED = {"errors": set(), "presentable": set(), "numerics": {"errors"}}
ALLOWED["models"] = {*ALLOWED}
ALLOWED["survey"] = ALLOWED["inference"] = {*ALLOWED}
ALLOWED["output"] = {*ALLOWED} - {"survey"}
ALLOWED["cli"] = {*ALLOWED}
ALLOWED["__main__"] = {"cli"}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in inner)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_are_absolute_and_run_one_way_in_every_folder():
    assert len(MODULES) > 100 and "phistar.models.likelihood.steps.binning" in MODULES
    for module, path in MODULES.items():
        part = [*module.split("."), ""][1]
        for name in imported(ast.walk(ast.parse(path.read_text()))):
            assert not name.startswith("jax._src"), module
            if name.startswith("phistar"):
                assert name.split(".")[1] in {part, *ALLOWED[part]}, f"{module} imports {name}"


def test_no_two_modules_import_each_other():
    graph = {module: {*imported(ast.walk(ast.parse(path.read_text())))} for module, path in MODULES.items()}
    assert {*MODULES} <= {*TopologicalSorter(graph).static_order()}


def test_the_wheel_holds_exactly_the_tree_and_needs_no_links(tmp_path):
    for home in HOMES:
        shutil.copytree(ROOT / home, tmp_path / home, symlinks=True)
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, tmp_path)
    for link in LINKS:  # as git checks them out on Windows
        (copy := tmp_path / link.relative_to(ROOT)).unlink()
        copy.write_text(f"../../{link.name}")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        packed = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {name: path.read_bytes() for name, path in FILES.items()}


def test_every_public_name_loads():
    assert len(ps.__all__) > 30 and all(callable(getattr(ps, name)) for name in ps.__all__)


def test_the_constraints_hold_no_download_addresses():
    assert "://" not in (ROOT / "constraints.txt").read_text()


@pytest.mark.parametrize(
    "script",
    [
        "assert 'jax' not in sys.modules; ps.fit, ps.compare, ps.Sample;"
        "assert not {'astropy', 'arviz_base', 'matplotlib', 'numpyro', 'pandas'} & set(sys.modules)",
        "ps.posterior; import numpyro; numpyro.distributions.distribution.Unit",
        "sample = ps.Sample([-20.0], -19); import jax; assert len(jax.tree.leaves(sample)) > 1",
    ],
    ids=["fitting needs no astropy, ArviZ or matplotlib", "NumPyro stays whole", "a sample is a pytree"],
)
def test_a_new_process(script):
    assert subprocess.run([sys.executable, "-c", f"import sys, phistar as ps; {script}"]).returncode == 0
