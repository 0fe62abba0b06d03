import pytest

from tests.fixtures import gguf_models, models


@pytest.fixture
def model(tmp_path):
    return models.write_byte_level(tmp_path / "model")


@pytest.mark.parametrize("name", ["model.gguf", "page.html", "link.html"])
def test_html_does_not_replace_another_file(cli, model, tmp_path, name):
    gguf_models.convert_directory(model, tmp_path / "model.gguf")
    (tmp_path / "page.html").write_text("<!doctype html><title>My page</title>")
    (tmp_path / "link.html").symlink_to(model / "tokenizer.json")
    content = (tmp_path / name).read_bytes()
    result = cli("check", model, "--files-only", "--html", tmp_path / name)
    assert (result.returncode, result.stdout) == (2, "")
    assert "is not a sametok report" in result.stderr
    assert (tmp_path / name).read_bytes() == content


def test_html_replaces_an_earlier_report(cli, model, tmp_path):
    other = models.write_metaspace(tmp_path / "other")
    for source in (model, other):
        assert cli("check", source, "--files-only", "--html", tmp_path / "report.html").returncode == 0
    assert "<title>sametok: other/" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert {path.name for path in tmp_path.iterdir()} == {"model", "other", "report.html"}
