"""The rules that probe a chat template, on real templates."""

from dataclasses import replace

from sametok.checking.conversations import render_conversations
from sametok.checking.template_probes import TAG
from sametok.checking.tokens import find_template_turn_end_ids
from sametok.core.spec import AddedToken
from tests.checking.rules.helpers import read_subject
from tests.checking.rules.template_faults import run_template_rules
from tests.fixtures import models


def install_template(spec, template):
    """Return `spec` with `template`, an added token for each of its tags, and its stop ids."""
    spec = replace(spec, chat_templates={"default": template})
    tags = set(TAG.findall(template + "".join(render_conversations(spec).values())))
    tags -= {token.content for token in spec.added_tokens}
    tokens = [
        AddedToken(1000 + index, tag, "|" in tag or "｜" in tag) for index, tag in enumerate(sorted(tags))
    ]
    spec = replace(spec, added_tokens=(*spec.added_tokens, *tokens))
    # A model without a terminator stops at the header of the user's turn.
    stop_ids = find_template_turn_end_ids(spec) or filter(None, [spec.get_token_id("<|user|>")])
    return replace(spec, stop_ids=(*spec.stop_ids, *stop_ids))


def test_no_real_template_has_an_error(zoo, tmp_path):
    subject, severities = read_subject(models.write_byte_level(tmp_path)), {}
    for path in sorted(zoo.glob("templates/*.jinja")):
        spec = install_template(subject.declared_spec, path.read_text(encoding="utf-8"))
        for finding in run_template_rules(spec, subject.source):
            if finding.severity != "note":
                severities[path.stem] = (finding.rule, finding.severity)
    # This template appends an assistant header to finished chats.
    assert severities == {"CohereForAI-c4ai-command-r7b-12-2024-tool_use": ("generation-prompt", "warning")}
