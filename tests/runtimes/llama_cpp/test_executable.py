"""Location and version of llama-server, with shell scripts as executables."""

import pytest

from sametok.core.errors import SametokError
from sametok.runtimes.llama_cpp.runtime import LlamaCppRuntime


@pytest.mark.parametrize(
    ("version_output", "conda_record", "expected_version"),
    [
        ("version: 6123 (79c1160b)", None, "b6123"),
        ("version: 0.2.0 (build 10500, commit 79c1160b)", None, "b10500"),
        ("version: 1 (3c585b3)", "llama.cpp-9222-cpu_0.json", "b9222"),
        ("version: 1 (3c585b3)", None, "commit 3c585b3"),
    ],
)
def test_label_has_build_number_or_commit(
    write_shell_script, tmp_path, version_output, conda_record, expected_version
):
    script_body = f"echo 'loaded a backend'; echo '{version_output}' >&2"
    (tmp_path / "link").symlink_to(write_shell_script(tmp_path / "env/bin/llama-server", script_body))
    if conda_record:
        (tmp_path / "env/conda-meta").mkdir()
        (tmp_path / "env/conda-meta" / conda_record).touch()
    labels = {LlamaCppRuntime(tmp_path / path).id.label for path in ("link", "env", "env/bin")}
    assert labels == {f"llama.cpp {expected_version}"}


def test_missing_executable_error_names_path(tmp_path):
    with pytest.raises(SametokError, match="llama-server is not at"):
        _ = LlamaCppRuntime(tmp_path / "absent").path
