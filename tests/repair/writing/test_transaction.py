"""A write that is interrupted at any system call loses no data."""

import errno
import os
import signal
import sys
from functools import partial
from itertools import count

import pytest

from sametok import SametokError
from sametok.repair.fix import undo
from sametok.repair.writing.in_place import recover_transaction
from sametok.repair.writing.output import write_output
from tests.repair.writing.helpers import (
    OLD_HEADER,
    TENSOR_DATA,
    apply_in_place,
    create_directory_source,
    create_gguf_source,
    ignore_progress,
    list_entries,
    read_files,
    requires_posix,
)

FILE_OPERATIONS = (
    "open write flush copy_file_range fsync mkdir link symlink rename replace chmod unlink rmdir"
)
COMPLETED, INTERRUPTED, UNEXPECTED_ERROR = 0, 1, 3  # exit codes of the child process


def is_file_operation(function):
    module_name = function.__module__ or type(function.__self__).__module__
    return module_name in ("posix", "io", "_io") and function.__name__ in FILE_OPERATIONS.split()


def run_with_fault(call_index, inject_fault, operation):
    """Run `operation` in a child process, and call `inject_fault` before its file operation `call_index`.

    Return False if `operation` completes in fewer calls.
    """
    if (child_pid := os.fork()) == 0:
        exit_code, call_indexes = UNEXPECTED_ERROR, count()
        try:

            def trace_call(frame, event, function):
                if event == "c_call" and is_file_operation(function) and next(call_indexes) == call_index:
                    sys.setprofile(None)
                    inject_fault()

            sys.setprofile(trace_call)
            operation()
            exit_code = INTERRUPTED if next(call_indexes) > call_index else COMPLETED
        except SametokError:
            exit_code = INTERRUPTED
        finally:
            os._exit(exit_code)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
    assert exit_code in (COMPLETED, INTERRUPTED, -signal.SIGKILL), "the error was not a SametokError"
    return exit_code != COMPLETED


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def raise_disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@requires_posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("inject_fault", [kill_process, raise_disk_full])
@pytest.mark.parametrize("create_source", [create_gguf_source, create_directory_source])
class TestFaultAtEachFileOperation:
    def test_repair_in_place_is_atomic_and_can_be_undone(self, tmp_path, create_source, inject_fault):
        control = tmp_path / "control"
        source, rewrites = create_source(control)
        old_files, old_entries = read_files(control), list_entries(control)
        apply_in_place(source, rewrites)
        new_files, was_committed = read_files(control), []
        for call_index in count():
            directory = tmp_path / str(call_index)
            source, rewrites = create_source(directory)
            if not run_with_fault(call_index, inject_fault, partial(apply_in_place, source, rewrites)):
                break
            assert read_files(directory) in (old_files, new_files)
            was_committed.append(read_files(directory) == new_files)
            if was_committed[-1]:
                undo(source.name)
            recover_transaction(directory)
            assert read_files(directory) == old_files
            entries = list_entries(directory).items()
            assert {name: is_symlink for name, is_symlink in entries if name[0] != "."} == old_entries
        assert set(was_committed) == {False, True}
        assert len(was_committed) > 15

    def test_undo_is_atomic(self, tmp_path, create_source, inject_fault):
        for call_index in count():
            directory = tmp_path / str(call_index)
            source, rewrites = create_source(directory)
            old_files = read_files(directory)
            apply_in_place(source, rewrites)
            new_files = read_files(directory)
            if not run_with_fault(call_index, inject_fault, partial(undo, source.name)):
                break
            if read_files(directory) != old_files:
                assert read_files(directory) == new_files
                undo(source.name)
            assert read_files(directory) == old_files
        assert call_index > 10

    def test_copy_is_complete_or_absent(self, tmp_path, create_source, inject_fault):
        source, rewrites = create_source(tmp_path / "model")
        old_files = read_files(tmp_path / "model")
        for call_index in count():
            directory = tmp_path / str(call_index)
            directory.mkdir()
            write_copy = partial(write_output, source, rewrites, directory / "out", ignore_progress)
            if not run_with_fault(call_index, inject_fault, write_copy):
                break
            assert read_files(tmp_path / "model") == old_files
        complete_files = read_files(directory)
        assert complete_files
        assert all(read_files(tmp_path / str(index)) in ({}, complete_files) for index in range(call_index))


@requires_posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("max_file_size", [0, 100, 200_000])
def test_disk_full_during_file_write_leaves_source_unchanged(tmp_path, max_file_size):
    import resource

    source, rewrites = create_gguf_source(tmp_path / "m")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))

    assert run_with_fault(0, limit_file_size, lambda: apply_in_place(source, rewrites))
    assert list_entries(tmp_path / "m") == {"m.gguf": False}
    assert source.file.read_bytes() == OLD_HEADER + TENSOR_DATA
