"""The conversations that llama-server may render in place of the requested one."""

from sametok.core.conversation import Conversation
from sametok.runtimes.llama_cpp.chat_rewrites import list_chat_rewrites

USER_MESSAGE = {"role": "user", "content": "Hi"}


def list_messages(messages, rendered_text=""):
    return [
        rewrite.conversation.messages for rewrite in list_chat_rewrites(Conversation(messages), rendered_text)
    ]


def test_system_prompt_is_merged_only_if_template_drops_it():
    messages = [{"role": "system", "content": "Be brief"}, USER_MESSAGE]
    merged = [{"role": "user", "content": "Be brief\nHi"}]
    assert merged not in list_messages(messages, "Be brief Hi")
    assert merged in list_messages(messages, "Hi")


def test_tool_results_move_into_assistant_message():
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("add", "echo")]
    results = [{"role": "tool", "content": content} for content in ("3", "three")]
    message = {"role": "assistant", "tool_calls": calls}
    responses = [{"name": "add", "response": 3}, {"name": "echo", "response": "three"}]
    expected = [USER_MESSAGE, message | {"tool_responses": responses}]
    assert expected in list_messages([USER_MESSAGE, message | {"content": ""}, *results])


def test_variables_of_the_request_override_those_of_the_server():
    rewrites = list_chat_rewrites(Conversation([USER_MESSAGE], variables={"enable_thinking": False}), "Hi")
    assert {rewrite.variables["enable_thinking"] for rewrite in rewrites} == {False}
