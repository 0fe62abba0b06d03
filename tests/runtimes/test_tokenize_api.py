"""Chat requests to the /tokenize API of OpenAI-compatible servers."""

from unittest.mock import Mock

import pytest

from sametok.core.conversation import Conversation
from sametok.runtimes.protocol import RuntimeCallError
from sametok.runtimes.vllm import VllmSession

USER_MESSAGE = {"role": "user", "content": "Hi"}
RESPONSE = {"tokens": [1], "prompt": "a"}


def test_request_has_the_variables_and_json_arguments():
    client = Mock(**{"request_json.return_value": RESPONSE})
    call_message = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": "é"}}}]}
    VllmSession(client, None).render_prompt(
        Conversation([USER_MESSAGE, call_message], variables={"a": False})
    )
    body = client.request_json.call_args_list[0].args[1]
    assert body["chat_template_kwargs"] == {"a": False}
    assert body["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"x": "é"}'


def test_rejection_is_raised_once_the_server_has_rendered_a_chat():
    error = RuntimeCallError("rejects the request")
    session = VllmSession(Mock(**{"request_json.side_effect": [error, RESPONSE, RESPONSE, error]}), None)
    assert session.render_prompt(Conversation([USER_MESSAGE])) is None
    assert session.render_prompt(Conversation([USER_MESSAGE])).text == "a"
    with pytest.raises(RuntimeCallError):
        session.render_prompt(Conversation([USER_MESSAGE]))
