"""Uses a gateway's other APIs through their official clients. The arguments are its URL, its token and a model."""

import json
import sys
import warnings
from typing import Any

import anthropic
import ollama
import openai

URL, TOKEN, MODEL = sys.argv[1:]
QUESTION: list[Any] = [{"role": "user", "content": "What is the capital of France? Answer in one sentence."}]
SCHEMA: dict[str, Any] = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION: dict[str, Any] = {"name": "get_weather", "description": "Get the weather in a city"}
# So small a model makes a call only after it has seen two. Only greedy answers can be checked.
EXAMPLES: tuple[str, str] = ("Oslo", "Lima")
MAX_TOKENS: int = 40
warnings.simplefilter("ignore", DeprecationWarning)


def asks(city: str) -> dict[str, Any]:
    return {"role": "user", "content": f"What is the weather in {city}?"}


def tells(city: str) -> dict[str, Any]:
    return {"role": "assistant", "content": f"It is sunny in {city}."}


def expect(what: str, text: str, word: str) -> None:
    print(f"{what}: {text!r}")
    assert word in text


def expect_error(error: type[Exception], call: Any) -> Any:
    try:
        call()
    except error as refusal:
        return refusal
    raise AssertionError(f"no {error.__name__}")


def check_responses(streamed: bool) -> None:
    # The client can check every reply against OpenAI's own types.
    client = openai.OpenAI(base_url=URL + "/v1", api_key=TOKEN, _strict_response_validation=True)

    def ask(**request: Any) -> Any:
        request.update(model=MODEL, temperature=0, max_output_tokens=MAX_TOKENS)
        if not streamed:
            return client.responses.create(**request)
        with client.responses.stream(**request) as stream:
            return stream.get_final_response()

    expect(f"responses, streamed={streamed}", ask(input=QUESTION).output_text, "Paris")
    items: list[Any] = []
    for city in EXAMPLES:
        call = {"type": "function_call", "call_id": city, "name": "get_weather", "arguments": json.dumps({"city": city})}
        items += [asks(city), call, {"type": "function_call_output", "call_id": city, "output": "Sunny"}, tells(city)]
    tools = [{"type": "function", "parameters": SCHEMA, **FUNCTION}]
    asked = ask(input=[*items, asks("Madrid")], tools=tools)
    assert json.loads(asked.output[-1].arguments) == {"city": "Madrid"}, asked
    result = {"type": "function_call_output", "call_id": asked.output[-1].call_id, "output": "Sunny"}
    expect("  after a tool", ask(previous_response_id=asked.id, input=[result], tools=tools).output_text, "Madrid")


def check_completions(streamed: bool) -> None:
    client = openai.OpenAI(base_url=URL + "/v1", api_key=TOKEN)
    answer: Any = client.completions.create(model=MODEL, prompt="The capital of France is", temperature=0, max_tokens=3, stream=streamed)
    text = "".join(chunk.choices[0].text for chunk in (answer if streamed else [answer]))
    expect(f"completions, streamed={streamed}", text, " Paris")


def check_anthropic(streamed: bool) -> None:
    client = anthropic.Anthropic(base_url=URL, api_key=TOKEN, _strict_response_validation=True)

    def ask(**request: Any) -> Any:
        request.update(model=MODEL, max_tokens=MAX_TOKENS, extra_body={"temperature": 0})
        if not streamed:
            return client.messages.create(**request)
        with client.messages.stream(**request) as stream:
            return stream.get_final_message()

    def result(call_id: str) -> dict[str, Any]:
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "Sunny"}]}

    answer = ask(messages=QUESTION)
    expect(f"anthropic, streamed={streamed}", answer.content[0].text, "Paris")
    counted = client.messages.count_tokens(model=MODEL, messages=QUESTION).input_tokens
    assert counted == answer.usage.input_tokens + answer.usage.cache_read_input_tokens, (counted, answer.usage)
    messages: list[Any] = []
    for city in EXAMPLES:
        call = {"type": "tool_use", "id": city, "name": "get_weather", "input": {"city": city}}
        messages += [asks(city), {"role": "assistant", "content": [call]}, result(city), tells(city)]
    messages.append(asks("Madrid"))
    tools = [{"input_schema": SCHEMA, **FUNCTION}]
    asked = ask(messages=messages, tools=tools)
    assert asked.stop_reason == "tool_use" and asked.content[-1].input == {"city": "Madrid"}, asked
    messages += [{"role": "assistant", "content": asked.content}, result(asked.content[-1].id)]
    expect("  after a tool", ask(messages=messages, tools=tools).content[0].text, "Madrid")

    assert MODEL in [model.id for model in client.models.list()]
    expect_error(anthropic.AuthenticationError, lambda: client.with_options(api_key="wrong").messages.count_tokens(model=MODEL, messages=QUESTION))
    too_long = expect_error(anthropic.BadRequestError, lambda: ask(messages=[{"role": "user", "content": "word " * 9000}]))
    assert "prompt is too long" in too_long.message, too_long


def check_ollama(streamed: bool) -> None:
    client = ollama.Client(host=URL, headers={"Authorization": "Bearer " + TOKEN})
    options = {"temperature": 0, "num_predict": MAX_TOKENS}

    def ask(**request: Any) -> Any:
        answer: Any = client.chat(model=MODEL + ":latest", options=options, stream=streamed, **request)
        pieces = [piece.message for piece in (answer if streamed else [answer])]
        calls = [call for piece in pieces for call in piece.tool_calls or []]
        return ollama.Message(role="assistant", content="".join(piece.content for piece in pieces), tool_calls=calls)

    expect(f"ollama, streamed={streamed}", ask(messages=QUESTION).content, "Paris")
    generated: Any = client.generate(model=MODEL, prompt=QUESTION[0]["content"], options=options, stream=streamed)
    expect("  generate", "".join(piece.response for piece in (generated if streamed else [generated])), "Paris")
    result = {"role": "tool", "tool_name": "get_weather", "content": "Sunny"}
    messages: list[Any] = []
    for city in EXAMPLES:
        call = {"function": {"name": "get_weather", "arguments": {"city": city}}}
        messages += [asks(city), {"role": "assistant", "tool_calls": [call]}, result, tells(city)]
    messages.append(asks("Madrid"))
    tools = [{"type": "function", "function": {"parameters": SCHEMA, **FUNCTION}}]
    asked = ask(messages=messages, tools=tools)
    assert asked.tool_calls[0].function.arguments == {"city": "Madrid"}, asked
    expect("  after a tool", ask(messages=[*messages, asked, result], tools=tools).content, "Madrid")

    assert MODEL in [model.model for model in client.list().models] and MODEL in [model.model for model in client.ps().models]
    assert "tools" in (client.show(MODEL).capabilities or [])
    assert expect_error(ollama.ResponseError, lambda: client.show("absent")).status_code == 404
    cat, dog, tax = client.embed(model=MODEL, input=["cat", "dog", "taxation"]).embeddings
    assert sum(a * b for a, b in zip(cat, dog)) > sum(a * b for a, b in zip(cat, tax))


for check in (check_responses, check_completions, check_anthropic, check_ollama):
    check(False)
    check(True)
