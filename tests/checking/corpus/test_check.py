"""Comparison of two tokenizers on a corpus."""

import csv
import gzip
import io
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pyarrow.parquet
import pytest

import sametok
from sametok.checking.corpus.documents import list_corpus_files, read_chunks
from sametok.checking.corpus.readers import MAX_CHUNK_LENGTH
from tests.fixtures import models

NON_NFC_TEXT = "Vie\u0323\u0302t Nam"


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """A tokenizer with an NFC step, and a copy without it."""
    directories = [models.write_byte_level(tmp_path_factory.mktemp(name)) for name in ("original", "copy")]
    models.edit_json(directories[0] / "tokenizer.json", normalizer={"type": "NFC"})
    return directories


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "plain.txt").write_text("Hello world\n")
    # One document, with differences in two chunks that belong to different tasks.
    (tmp_path / "long.md").write_text(
        NON_NFC_TEXT + "\nthe end" * MAX_CHUNK_LENGTH * 3 + NON_NFC_TEXT, encoding="utf-8"
    )
    records = [
        {"text": NON_NFC_TEXT},
        {"text": "fine", "title": NON_NFC_TEXT},
        {"messages": [{"content": NON_NFC_TEXT}]},
    ]
    (tmp_path / "data.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    (tmp_path / ".hidden").write_bytes(b"\xff")
    return tmp_path


def measure_impact(directories, corpus, **options):
    return sametok.check(*directories, files_only=True, corpus=corpus, **options).comparisons[0].corpus


def test_difference_on_corpus_is_an_error(directories, corpus):
    report = sametok.check(*directories, files_only=True, corpus=[corpus])
    (finding,) = (finding for finding in report.findings if finding.severity == "error")
    assert (finding.rule, finding.cause.field, len(finding.input)) == ("corpus", "normalizer", 2)
    assert finding.affects.startswith("3 of 5 documents (60%)")


def test_corpus_without_difference_reports_no_error(directories, corpus):
    report = sametok.check(*directories, files_only=True, corpus=corpus / "plain.txt")
    impact = report.comparisons[0].corpus
    assert report.ok
    assert (impact.documents, impact.changed_tokens) == (1, 0)
    assert impact.tokens == len(
        sametok.load(directories[0]).encode("Hello world\n", add_special_tokens=False)
    )


def test_process_pool_measures_same_impact(directories, corpus):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert measure_impact(directories, corpus, executor=executor) == measure_impact(directories, corpus)


def test_dask_cluster_measures_same_impact(directories, corpus):
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as client:
        assert measure_impact(directories, corpus, executor=client.get_executor()) == measure_impact(
            directories, corpus
        )


def test_byte_order_mark_is_dropped_and_line_ends_are_kept(tmp_path):
    (tmp_path / "saved.txt").write_bytes(f"\ufeffone\r\n{NON_NFC_TEXT}\r\n".encode())
    assert list(read_chunks([tmp_path / "saved.txt"])) == [(0, f"one\r\n{NON_NFC_TEXT}\r\n")]


def serialize_csv(delimiter):
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, ["title", "text"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(RECORDS)
    return buffer.getvalue().encode("utf-8-sig")


def serialize_parquet():
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), buffer)
    return buffer.getvalue()


RECORDS = [{"title": "skipped", "text": f'a, "b";\r\n{NON_NFC_TEXT}'}, {"title": "é", "text": None}]
JSON_LINES = "\r\n".join(map(json.dumps, RECORDS)).encode()


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        pytest.param(".json", json.dumps(RECORDS, indent=2).encode(), id="json"),
        pytest.param(".json", JSON_LINES, id="json lines as json"),
        pytest.param(".JSONL", JSON_LINES, id="json lines"),
        pytest.param(".csv", serialize_csv(","), id="csv"),
        pytest.param(".csv", serialize_csv(";"), id="semicolons"),
        pytest.param(".tsv", serialize_csv("\t"), id="tsv"),
        pytest.param(".parquet", serialize_parquet(), id="parquet"),
    ],
)
def test_every_data_format_gives_the_same_documents(tmp_path, suffix, content, is_compressed):
    path = tmp_path / f"data{suffix}{'.gz' if is_compressed else ''}"
    path.write_bytes(gzip.compress(content) if is_compressed else content)
    assert list(read_chunks([path])) == [(0, RECORDS[0]["text"]), (1, "é")]


@pytest.mark.parametrize(
    "content", ["one,two\nthree,four\n", "one,two,three,four", "text\none,two\nthree,four"]
)
def test_csv_without_header_or_quotes_loses_no_cell(tmp_path, content):
    (tmp_path / "data.csv").write_text(content)
    assert [text for _, text in read_chunks([tmp_path / "data.csv"])] == ["one", "two", "three", "four"]


def test_linked_directories_are_followed_once(tmp_path):
    for name in ("corpus", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(name)
    (tmp_path / "corpus/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/cycle").symlink_to(tmp_path / "corpus")
    assert list(read_chunks(list_corpus_files([tmp_path / "corpus"]))) == [(0, "corpus"), (1, "elsewhere")]


def test_corpus_without_documents_exits_with_2_even_if_files_are_identical(cli, directories, tmp_path):
    (tmp_path / "data.jsonl").write_text('{"text": null}\n')
    result = cli("check", directories[0], directories[0], "--files-only", "--corpus", tmp_path)
    assert result.returncode == 2
    assert "no document" in result.stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"", "is empty"),
        ("a.json", b"[]", "is empty"),
        ("a.csv", b"text\r\n", "is empty"),
        ("a.txt", b"version https://git-lfs.github.com/spec/v1\n", "a.txt: is a Git LFS pointer"),
        ("a.json", b'[{"text": ', "a.json: is not JSON"),
        ("a.txt.gz", gzip.compress(b"abc" * 100, mtime=0)[:-12], "a.txt.gz: cannot be read"),
        ("a.parquet", b"text", "a.parquet: is not a valid Parquet file"),
        ("a.txt", b"caf\xe9", "a.txt: is not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{"text": ', "line 2: is not JSON"),
        ("a.jsonl", b'{"text": "\\ud800"}', "line 1: contains an unpaired surrogate"),
    ],
)
def test_invalid_corpus_file_raises_error_with_location(directories, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sametok.SametokError, match=message):
        measure_impact(directories, tmp_path)
