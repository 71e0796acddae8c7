import ast
import subprocess
import sys
from pathlib import Path

import pytest

import phistar as ps

ROOT = Path(__file__).parents[1]
ALLOWED = {"models": set(), "inference": {"models"}, "survey": {"models"}, "output": {"inference", "models"}}


@pytest.mark.parametrize("package", ALLOWED)
def test_imports_are_relative_and_run_one_way(package):
    for path in (ROOT / package).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == 2:
                assert (node.module or "").split(".")[0] in ALLOWED[package], path
            elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                names = [getattr(node, "module", "") or "", *(alias.name for alias in node.names)]
                assert not any(name.startswith(("phistar", "jax._src")) for name in names), path


def test_every_public_name_loads():
    assert all(callable(getattr(ps, name)) for name in ps.__all__)


def test_fitting_needs_no_astropy_arviz_or_matplotlib():
    script = (
        "import sys, phistar as ps; assert 'jax' not in sys.modules; ps.fit, ps.compare, ps.Sample;"
        "print(*{'astropy', 'arviz_base', 'matplotlib', 'numpyro', 'pandas'} & set(sys.modules))"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.strip()
        == ""
    )


def test_the_constraints_hold_no_download_addresses():
    assert "://" not in (ROOT / "constraints.txt").read_text()


def test_loading_the_sampler_leaves_numpyro_whole():
    script = "import phistar as ps; ps.posterior; import numpyro; numpyro.distributions.distribution.Unit"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
