"""Selection and installation of releases: the real uv, on a temporary package index of tiny wheels."""

import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from uv import find_uv_bin

from sametok.core.errors import SametokError
from sametok.runtimes import parse_runtime
from sametok.runtimes.worker import uv
from sametok.runtimes.worker.interpreter import get_interpreter_path

CACHE_NAME = "the cäche"


@pytest.fixture
def publish_wheel(tmp_path, monkeypatch):
    """Point uv at an index with five releases of tokenizers, and return a function that adds more."""

    def write_wheel(version, metadata="", library="tokenizers", python_tag="py3"):
        project_directory = tmp_path / "index" / library
        project_directory.mkdir(parents=True, exist_ok=True)
        name = f"{library}-{version}"
        with zipfile.ZipFile(project_directory / f"{name}-{python_tag}-none-any.whl", "w") as wheel:
            wheel.writestr(f"{library}.py", f"VERSION = {version!r}")
            header = f"Metadata-Version: 2.1\nName: {library}\nVersion: {version}\n"
            wheel.writestr(f"{name}.dist-info/METADATA", header + metadata)
            wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{name}.dist-info/RECORD", "")
        links = "".join(f'<a href="{path.name}">{path.name}</a>' for path in project_directory.glob("*.whl"))
        (project_directory / "index.html").write_text(links, encoding="utf-8")

    for version in ("0.9.0", "0.10.0", "0.10.1", "0.11.0", "0.12.0rc1"):
        write_wheel(version)
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("SAMETOK_CACHE", str(tmp_path / CACHE_NAME))
    return write_wheel


pytestmark = pytest.mark.usefixtures("publish_wheel")


@pytest.fixture
def older_python_tag():
    """A wheel tag for every Python that is older than this one. At least one of them is installed."""
    command = [find_uv_bin(), "python", "find", "--no-project", f">=3.8,<3.{sys.version_info.minor}"]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs an older Python")
    return ".".join(f"cp3{minor}" for minor in range(8, sys.version_info.minor))


def list_versions(argument):
    return [runtime.id.version for runtime in parse_runtime(argument)]


def install_and_get_version(argument, module="tokenizers"):
    command = parse_runtime(argument)[0].environment.prepare_command()
    code = f"import {module}; print({module}.VERSION)"
    return subprocess.check_output([*command, "-c", code], text=True).strip()


def get_environment_directory(argument):
    return parse_runtime(argument)[0].environment.interpreter.parents[1]


def test_range_lists_releases_in_order_without_installing(tmp_path):
    assert list_versions("tokenizers >=0.9, <0.11") == ["0.9.0", "0.10.0", "0.10.1"]
    assert list_versions("tokenizers==0.10.*") == ["0.10.0", "0.10.1"]
    assert list_versions("tokenizers>0.9,!=0.10.1") == ["0.10.0", "0.11.0"]
    assert list_versions("tokenizers@0.10") == ["0.10.0"]
    assert not (tmp_path / CACHE_NAME / "environments").exists()
    with pytest.raises(SametokError, match="no such release"):
        parse_runtime("tokenizers>7")


def test_latest_ignores_resolution_setting_and_requirements(publish_wheel, monkeypatch):
    monkeypatch.setenv("UV_RESOLUTION", "lowest")
    assert install_and_get_version("tokenizers@latest") == "0.11.0"
    publish_wheel("2.0.0", "Requires-Python: >=3.90\nRequires-Dist: absent\n")
    assert list_versions("tokenizers@latest") == ["2.0.0"]


def test_project_settings_in_current_directory_are_ignored(tmp_path, monkeypatch):
    (tmp_path / "uv.toml").write_text('constraint-dependencies = ["tokenizers<0.10"]', encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert install_and_get_version("tokenizers@latest") == "0.11.0"


def test_concurrent_installations_rebuild_interrupted_environment():
    assert install_and_get_version("tokenizers==0.10.1") == "0.10.1"
    directory = get_environment_directory("tokenizers==0.10.1")
    for path in (directory / "sametok-ready", *directory.rglob("tokenizers.py")):
        path.unlink()
    with ThreadPoolExecutor(4) as executor:
        assert set(executor.map(install_and_get_version, ["tokenizers==0.10.1"] * 4)) == {"0.10.1"}


def test_offline_selection_uses_cached_releases(monkeypatch, capsys):
    install_and_get_version("tokenizers==0.10.1")
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://index.invalid/simple")
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert install_and_get_version("tokenizers==0.10.1") == "0.10.1"
    assert install_and_get_version("tokenizers@latest") == "0.10.1"
    assert "only cached releases" in capsys.readouterr().err
    with pytest.raises(SametokError, match="cannot list the releases"):
        parse_runtime("tokenizers<0.10")


def test_missing_release_fails_and_leaves_no_environment(tmp_path):
    with pytest.raises(
        SametokError, match=r"^cannot install tokenizers==8\.0\.0: the index has no such release$"
    ):
        install_and_get_version("tokenizers==8.0.0")
    assert not any(path.is_dir() for path in (tmp_path / CACHE_NAME / "environments").iterdir())


def test_release_for_unavailable_newer_python_fails_with_required_version(publish_wheel):
    publish_wheel("2.0.0", "Requires-Python: >=3.90\n")
    with pytest.raises(
        SametokError, match=r"^cannot install tokenizers==2\.0\.0 .*No interpreter found.*3\.90"
    ):
        install_and_get_version("tokenizers==2.0.0")


def test_release_without_wheel_for_this_python_installs_on_older_python(publish_wheel, older_python_tag):
    publish_wheel("0.8.0", python_tag=older_python_tag)
    assert install_and_get_version("tokenizers==0.8.0") == "0.8.0"


def test_stable_dependency_on_older_python_is_preferred_to_prerelease(publish_wheel, older_python_tag):
    publish_wheel("0.8.0", "Requires-Dist: backend\n")
    publish_wheel("1.0", library="backend", python_tag=older_python_tag)
    publish_wheel("1.1rc0", library="backend")
    assert install_and_get_version("tokenizers==0.8.0", module="backend") == "1.0"


def test_prerelease_installs_when_requested_by_version():
    assert install_and_get_version("tokenizers==0.12.0rc1") == "0.12.0rc1"


@pytest.mark.skipif(os.name != "posix", reason="needs a shell script")
def test_uv_inherits_index_proxy_and_certificate_settings_and_no_other_secret(tmp_path, monkeypatch):
    executable = tmp_path / "fake-uv"
    executable.write_text(f"#!/bin/sh\nenv > '{tmp_path}/variables'\necho tokenizers==1.0.0\n")
    executable.chmod(0o755)
    monkeypatch.setattr(uv, "find_uv_bin", lambda: str(executable))
    inherited_names = ("UV_INDEX_PRIVATE_PASSWORD", "https_proxy", "SSL_CERT_FILE")
    for name in inherited_names:
        monkeypatch.setenv(name, "test-setting")
    for name in ("HF_TOKEN", "SAMETOK_API_KEY", "UV_PUBLISH_TOKEN"):
        monkeypatch.setenv(name, "test-secret")
    assert list_versions("tokenizers@latest") == ["1.0.0"]
    variables = (tmp_path / "variables").read_text()
    assert all(f"{name}=test-setting" in variables for name in inherited_names)
    assert "test-secret" not in variables


def test_bare_name_selects_active_environment_or_else_latest_release(monkeypatch):
    install_and_get_version("tokenizers==0.9.0")
    directory = get_environment_directory("tokenizers==0.9.0")
    monkeypatch.setenv("VIRTUAL_ENV", str(directory))
    assert [(runtime.id.label, runtime.path) for runtime in parse_runtime("tokenizers")] == [
        ("tokenizers 0.9.0", str(get_interpreter_path(directory)))
    ]
    with pytest.raises(SametokError, match="has no transformers"):
        parse_runtime(f"python:{directory}")
    shutil.rmtree(next(directory.rglob("tokenizers-*.dist-info")))
    monkeypatch.setattr(sys, "executable", str(get_interpreter_path(directory)))
    assert list_versions("tokenizers") == ["0.11.0"]
