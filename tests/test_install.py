"""Tests of the built wheel."""

import os
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

from tests.fixtures import gguf_models, models

ROOT = Path(__file__).parents[1]


def test_check_runs_from_wheel_without_torch_or_transformers(tmp_path):
    subprocess.run([find_uv_bin(), "build", "--quiet", "--wheel", "-o", tmp_path, ROOT], check=True)
    site_directory = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site_directory)
    assert (site_directory / "sametok/py.typed").exists()
    metadata = message_from_bytes(next(site_directory.glob("*.dist-info/METADATA")).read_bytes())
    requirements = map(Requirement, metadata.get_all("Requires-Dist"))
    required_names = {
        requirement.name for requirement in requirements if "extra" not in str(requirement.marker)
    }
    assert not required_names & {"torch", "transformers"}

    directory = models.write_metaspace(tmp_path / "a modèl")
    faulty_gguf = gguf_models.convert_directory(directory, tmp_path / "model.gguf", add_space_prefix=False)
    code = (
        "import sys; sys.modules.update(torch=None, transformers=None); import sametok.cli;"
        f"assert sametok.__file__.startswith({str(site_directory)!r}); sametok.cli.main()"
    )
    result = subprocess.run(
        [
            sys.executable,
            "-c",
            code,
            "check",
            directory,
            faulty_gguf,
            "--files-only",
            "--html",
            "report.html",
        ],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site_directory)},
        capture_output=True,
        encoding="utf-8",
    )
    assert (result.returncode, result.stderr) == (1, "")
    assert "error[prefix-space]" in result.stdout
    assert "add_space_prefix" in (tmp_path / "report.html").read_text(encoding="utf-8")
