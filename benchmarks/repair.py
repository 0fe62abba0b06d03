"""Time the writing of a repaired GGUF of several gigabytes, against cp and gguf-new-metadata."""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import Task, build_process_task, measure_seconds, print_table
from sametok.formats.gguf.header import Header, Tensor, read_header
from sametok.formats.source import resolve_source
from sametok.repair.plan import FileRewrite
from sametok.repair.writing import in_place
from sametok.repair.writing.output import write_output

MODEL = "granite-4.1-standin"
PRE_KEY = "tokenizer.ggml.pre"
TENSOR_COUNT = 48
TENSOR_BYTES = 64 << 20
GGML_TYPE_F16 = 1


def run_benchmark(zoo: Path) -> None:
    vocabulary_header, reference_directory = _find_model(zoo)
    if not (vocabulary_header and shutil.which("cp")):
        print(f"repair: skipped, because it needs cp, and a GGUF with {PRE_KEY} and its model directory")
        return
    correct_pre = vocabulary_header.get_value(PRE_KEY)
    wrong_pre = "qwen2" if correct_pre == "gpt-2" else "gpt-2"
    with tempfile.TemporaryDirectory(prefix="sametok-benchmark-") as directory:
        model_path, output_path = Path(directory, "model.gguf"), Path(directory, "output.gguf")
        header = _write_model(vocabulary_header.replace_fields({PRE_KEY: wrong_pre}), model_path)
        faulty_bytes, fixed_bytes = (
            header.to_bytes(),
            header.replace_fields({PRE_KEY: correct_pre}).to_bytes(),
        )
        copy_task = build_process_task("cp", model_path, output_path)

        def measure_write(task: Task) -> float:
            os.sync()  # otherwise `task` pays for the dirty pages of the previous task
            seconds = measure_seconds(task)
            output_path.unlink(missing_ok=True)
            return seconds

        def write_fixed_copy() -> None:
            rewrites = [FileRewrite(model_path.name, faulty_bytes, fixed_bytes)]
            write_output(resolve_source(model_path), rewrites, output_path, lambda *_: None)

        def build_in_place_task(old_bytes: bytes, new_bytes: bytes) -> Task:
            rewrites = [FileRewrite(model_path.name, old_bytes, new_bytes)]
            return lambda: in_place.write_in_place(
                model_path.parent, model_path.name, rewrites, lambda *_: None
            )

        def copy_and_fsync() -> None:
            copy_task()
            with output_path.open("rb") as file:
                os.fsync(file.fileno())

        samples = [(measure_write(copy_task), measure_write(write_fixed_copy)) for _ in range(5)]
        copy_seconds, output_seconds = map(min, zip(*samples, strict=True))
        seconds_by_operation = {"cp": copy_seconds, "fix -o, write only": output_seconds}
        if executable := shutil.which("gguf-new-metadata"):
            options = ("--pre-tokenizer", correct_pre, "--force")
            task = build_process_task(executable, model_path, output_path, *options)
            seconds_by_operation["gguf-new-metadata"] = measure_write(task)
        else:
            print("repair: gguf-new-metadata is skipped, because it is not installed")
        arguments = ("fix", model_path, "--like", reference_directory, "-o", output_path)
        task = build_process_task(sys.executable, "-m", "sametok", *arguments)
        seconds_by_operation["fix -o, including both checks"] = measure_write(task)
        samples = [
            (measure_write(copy_and_fsync), measure_write(build_in_place_task(old_bytes, new_bytes)))
            for old_bytes, new_bytes in [(faulty_bytes, fixed_bytes), (fixed_bytes, faulty_bytes)] * 2
        ]
        fsync_seconds, in_place_seconds = map(min, zip(*samples, strict=True))
        title = f"Repair of a {model_path.stat().st_size / 1e9:.1f} GB GGUF"
    _print_timings(title, seconds_by_operation, copy_seconds)
    durable_timings = {"cp, then fsync": fsync_seconds, "fix --in-place, write only": in_place_seconds}
    _print_timings(f"{title}, including fsync", durable_timings, fsync_seconds)


def _find_model(zoo: Path) -> tuple[Header, Path] | tuple[None, None]:
    """Return the header of a BPE GGUF that names its pre-tokenizer, and its model directory."""
    directories_by_name = {directory.name: directory for directory in inputs.find_models(zoo)}
    for path in inputs.find_ggufs(zoo, MODEL):
        header, directory = read_header(path), directories_by_name.get(path.stem)
        if directory and header.get_value("tokenizer.ggml.merges") and header.get_value(PRE_KEY):
            return header, directory
    return None, None


def _write_model(vocabulary_header: Header, path: Path) -> Header:
    """Write a GGUF and return its header. The weights are random, because a file system may skip zeros."""
    shape = (4096, TENSOR_BYTES // 2 // 4096)
    tensors = [
        Tensor(f"blk.{index}.ffn_up.weight", shape, GGML_TYPE_F16, index * TENSOR_BYTES)
        for index in range(TENSOR_COUNT)
    ]
    header, tensor_data = replace(vocabulary_header, tensors=tensors), os.urandom(TENSOR_BYTES)
    with path.open("wb") as file:
        file.writelines([header.to_bytes(), *[tensor_data] * TENSOR_COUNT])
    return header


def _print_timings(title: str, seconds_by_operation: dict[str, float], copy_seconds: float) -> None:
    rows = [(name, seconds, seconds / copy_seconds) for name, seconds in seconds_by_operation.items()]
    print_table(title, ["Operation", "Seconds", "vs cp"], rows)
