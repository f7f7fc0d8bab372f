"""Uses a gateway through OpenAI's own client. The environment names the gateway, and the argument its model."""

import json
import sys
from typing import Any

import openai

MODEL: str = sys.argv[1]
WEATHER: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the weather in a city",
        "strict": True,
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}
client = openai.OpenAI(max_retries=0)


def ask(streamed: bool, **request: Any) -> Any:
    request.update(model=MODEL, temperature=0, max_tokens=60)
    if not streamed:
        return client.chat.completions.create(**request)
    with client.chat.completions.stream(stream_options={"include_usage": True}, **request) as stream:
        return stream.get_final_completion()


def weather_history() -> list[Any]:
    """Shows two calls, without which so small a model makes none."""
    messages: list[Any] = []
    for city in ("Oslo", "Lima"):
        function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
        messages += [
            {"role": "user", "content": f"What is the weather in {city}?"},
            {"role": "assistant", "content": None, "tool_calls": [{"id": city, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": city, "content": "Sunny"},
            {"role": "assistant", "content": f"It is sunny in {city}."},
        ]
    return [*messages, {"role": "user", "content": "What is the weather in Madrid?"}]


def check_chat(streamed: bool) -> None:
    answer = ask(streamed, messages=[{"role": "user", "content": "What is the capital of France? Answer in one sentence."}])
    print(f"chat, streamed={streamed}: {answer.choices[0].message.content!r}")
    assert "Paris" in answer.choices[0].message.content and answer.usage.completion_tokens > 0


def check_tool(streamed: bool) -> None:
    messages = weather_history()
    asked = ask(streamed, messages=messages, tools=[WEATHER]).choices[0].message
    (call,) = asked.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Madrid"}, call
    # Programs send an answer back as the client's own object, or as its dump.
    messages += [asked.model_dump() if streamed else asked, {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}]
    final = ask(streamed, messages=messages, tools=[WEATHER]).choices[0].message.content
    print(f"tool, streamed={streamed}: get_weather({call.function.arguments}), then {final!r}")
    assert "Madrid" in final


def check_embeddings() -> None:
    cat, dog, tax = (item.embedding for item in client.embeddings.create(model=MODEL, input=["cat", "dog", "taxation"]).data)
    near, far = (sum(a * b for a, b in zip(cat, other)) for other in (dog, tax))
    print(f"embeddings: {len(cat)} dimensions, cat·dog {near:.3f}, cat·taxation {far:.3f}")
    assert near > far


def check_errors() -> None:
    for error, caller, request in (
        (openai.BadRequestError, client, {"n": 2}),
        (openai.AuthenticationError, client.with_options(api_key="wrong"), {}),
    ):
        try:
            caller.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": "Hi"}], **request)
        except error as refusal:
            assert refusal.code, refusal
        else:
            raise AssertionError(f"no {error.__name__}")


assert MODEL in [model.id for model in client.models.list()]
for way in (False, True):
    check_chat(way)
    check_tool(way)
check_embeddings()
check_errors()
