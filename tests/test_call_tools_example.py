"""The tool-calling example, which needs a chat template of the zoo."""

import re

from tests.test_docs import ROOT, run_python


def test_example_calls_tool_and_answers(torch, zoo, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # other tests run in parallel
    template_path = zoo / "templates/Qwen-Qwen3-0.6B.jinja"
    result = run_python(tmp_path, ROOT / "examples/call_tools.py", template_path)
    assert result.returncode == 0, result.stderr
    expected = r'call: get_temperature \{"city": "Paris"\}\nresult: .*"celsius": 18\}\nanswer: [A-Z].*\.\n'
    assert re.fullmatch(expected, result.stdout), result.stdout
