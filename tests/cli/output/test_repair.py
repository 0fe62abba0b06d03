"""Tests of the terminal output of `sametok fix`."""

from pathlib import Path

from sametok.checking import ManualFix
from sametok.checking.findings import Finding, Report
from sametok.cli.output.repair import print_repair
from sametok.repair.plan import Edit, Repair


def test_print_repair_lists_fixed_findings_edits_and_undo_command(capsys):
    finding = Finding(
        "normalizer", "error", "model", "the normalizer differs", fixes=(ManualFix("sametok fix model"),)
    )
    repair = Repair(
        edits=(Edit("tokenizer.json", "normalizer", "NFC", None),),
        before=Report("original", (), (finding,)),
        after=Report("original", (), ()),
        mended=(finding,),
        rejected=("the decoder edit causes a regression",),
        written=Path("model"),
    )
    print_repair(repair, "model", in_place=True)
    output = capsys.readouterr().out
    assert output.startswith("== Fixed ==\nerror[normalizer]: the normalizer differs\n")
    assert "\n  fix " not in output
    assert "== Edits ==\ntokenizer.json\n  normalizer\n    - NFC\n    + (absent)\n" in output
    assert "== Rejected edits ==\nthe decoder edit causes a regression\n" in output
    assert output.endswith("Fixed model. To undo: sametok fix model --undo\n")
