"""Tests that the documentation and the examples match the program."""

import ast
import re
import shlex
import subprocess
import sys
from dataclasses import fields, is_dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from textwrap import indent
from urllib.parse import unquote

import pytest
import typer

import sametok
from sametok.cli import build_app
from tests.fixtures import gguf_models, models

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# call_tools.py needs the zoo, so test_call_tools_example.py runs it.
EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if path.stem != "call_tools")
CODE_BLOCK_PATTERN = re.compile(r"^```(?P<language>.*?)\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND_LINE_PATTERN = re.compile(
    r"^(?:\$ | +(?:- run: )?)(?:[A-Z_]+=\S+ )*(?:uv run |uvx )?(sametok .*)", re.MULTILINE
)
INLINE_COMMAND_PATTERN = re.compile(r"`(sametok [^`]+)`")
# An optional or alternative part of a synopsis, such as `[--json]` or `(-o OUT | --in-place)`.
SYNOPSIS_GROUP_PATTERN = re.compile(r"[\[(](?=[-A-Z])[^\])]*[\])](\.\.\.)?")
VALUES_BY_PLACEHOLDER = {"ID...": "1"}
USAGE_PATTERNS_BY_LIBRARY = {"torch": r"\btorch\b|AutoModel", "llama_cpp": r"import llama_cpp"}
# A public constant with such a name is a limit that users can reach.
LIMIT_NAME_PATTERN = re.compile(r"MAX_\w+|(?:[A-Z]\w*_)?SECONDS|MEMORY_LIMIT\w*")
SIZES_BY_UNIT = {"": 1, " KiB": 2**10, " MiB": 2**20, " GiB": 2**30}


def parametrize_paths(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def read_text(path):
    return path.read_text(encoding="utf-8")


def extract_python_code(path):
    """Return the Python blocks of the page `path` as one program with the page's line numbers."""
    page, code = read_text(path), ""
    for block in CODE_BLOCK_PATTERN.finditer(page):
        if block["language"] == "python":
            padding_line_count = page.count("\n", 0, block.start("code")) - code.count("\n")
            code += "\n" * padding_line_count + block["code"]
    return code


def skip_if_library_is_missing(code):
    for library, usage_pattern in USAGE_PATTERNS_BY_LIBRARY.items():
        if re.search(usage_pattern, code) and not find_spec(library):
            pytest.skip(f"needs {library}")


def run_python(directory, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, encoding="utf-8")


@parametrize_paths([page for page in PAGES if extract_python_code(page)])
def test_python_blocks_run(path, tmp_path):
    code = extract_python_code(path)
    skip_if_library_is_missing(code)
    result = run_python(tmp_path, "-c", code)
    assert result.returncode == 0, result.stderr


@parametrize_paths(EXAMPLES)
def test_example_prints_expected_output(path, tmp_path):
    skip_if_library_is_missing(read_text(path))
    directory = models.write_metaspace(tmp_path / "model")
    faulty_gguf = gguf_models.convert_directory(directory, tmp_path / "model.gguf", add_space_prefix=False)
    arguments, exit_code, output_pattern = {
        "compare_folder_and_gguf": ([directory, faulty_gguf], 1, "The ids differ"),
        "generate_under_grammar": ([], 0, r"\n[AB]\n$"),
        "load_without_model_class": ([directory], 0, r"sametok: (\[.+\])\ntransformers: \1"),
        "switch_adapters": ([], 0, r"(.*same text: True\n){4}"),
    }[path.stem]
    result = run_python(tmp_path, path, *arguments)
    assert result.returncode == exit_code, result.stderr
    assert re.search(output_pattern, result.stdout), result.stdout


def parse_commands(line):
    """Yield the arguments of each sametok command in the shell `line`. A synopsis yields all its options."""
    line = SYNOPSIS_GROUP_PATTERN.sub(lambda group: re.sub(r"[][()|]|\.\.\.$", " ", group[0]), line)
    for command in re.split(r" (?:\||>|&&) ", line):
        if command.startswith("sametok "):
            arguments = shlex.split(command, comments=True)[1:]
            yield [VALUES_BY_PLACEHOLDER.get(argument, argument) for argument in arguments]


def indent_unless_console(block):
    """Indent a code block so that `COMMAND_LINE_PATTERN` matches its lines. A console block has prompts."""
    return block[0] if block["language"] == "console" else indent(block["code"], " ")


@parametrize_paths(PAGES)
def test_documented_commands_parse(path):
    group = typer.main.get_command(build_app())
    page = CODE_BLOCK_PATTERN.sub(indent_unless_console, read_text(path).replace("\\\n", " "))
    for line in COMMAND_LINE_PATTERN.findall(page):
        for name, *arguments in parse_commands(line):
            if not name.startswith("-"):
                group.commands[name].make_context(name, arguments)
    # An inline command may omit required arguments, so only its options are checked.
    for line in INLINE_COMMAND_PATTERN.findall(page):
        for name, *arguments in parse_commands(line):
            command = group if name.startswith("-") else group.commands[name]
            known_options = {"--help", *(option for parameter in command.params for option in parameter.opts)}
            used_options = {argument for argument in (name, *arguments) if argument.startswith("--")}
            assert used_options <= known_options, line


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", read_text(path)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_paths(PAGES)
def test_relative_links_resolve(path):
    prose = re.sub(r"`[^`\n]*`", "", CODE_BLOCK_PATTERN.sub("", read_text(path)))
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = path.parent / unquote(file) if file else path
        assert target.exists(), file
        assert not anchor or anchor in list_anchors(target), f"{file}#{anchor}"


def test_api_page_lists_every_public_name():
    code_spans = re.findall(r"`([^`\n]+)`", read_text(ROOT / "docs/api.md"))
    documented_names = set(re.findall(r"\w+", " ".join(code_spans)))
    public_names = set(sametok.__all__)
    for value in (getattr(sametok, name) for name in sametok.__all__):
        if isinstance(value, type):
            public_names.update(vars(value))
            if is_dataclass(value):
                public_names.update(field.name for field in fields(value))
    internal_names = {"chat_encoder", "source", "fixes", "fix_command", "conversation_name"}
    missing_names = public_names - documented_names - internal_names
    assert {name for name in missing_names if not name.startswith("_")} == set()


def list_assigned_names(path):
    """Yield the names that the top-level statements of the module `path` assign."""
    for statement in ast.parse(read_text(path)).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    yield node.id


def collect_limits():
    """Return the value of each public limit in the package, by its qualified name."""
    limits = {}
    for path in sorted(ROOT.glob("src/sametok/**/*.py")):
        module_name = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
        for name in filter(LIMIT_NAME_PATTERN.fullmatch, list_assigned_names(path)):
            limits[f"{module_name}.{name}"] = getattr(import_module(module_name), name)
    return limits


def test_limits_page_lists_every_public_limit():
    page = read_text(ROOT / "docs/limits.md")
    documented_values = set(re.findall(r"\d(?:[\d,]*\d)?(?:\.\d+)?(?: [KMG]iB)?", page))
    limits = collect_limits()
    assert limits
    missing_limits = {
        name: value
        for name, value in limits.items()
        if documented_values.isdisjoint(f"{value / size:,.10g}{unit}" for unit, size in SIZES_BY_UNIT.items())
    }
    assert missing_limits == {}
