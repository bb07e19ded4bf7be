"""Chats are rendered and tokenized as by transformers, and only the assistant's part is learnt."""

from pathlib import Path
from typing import Any

import pytest
from training_tools import (
    NO_TARGET,
    byte_level_tokenizer,
    command,
    drive,
    examples_in,
    model_files,
    refusal,
    run,
    sentencepiece_tokenizer,
    write_model,
    write_rows,
)
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

TEMPLATES = Path(__file__).with_name("templates")
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Is the lamp lit? 灯塔"},
    {"role": "assistant", "content": "The lamp is lit 🙂"},
    {"role": "user", "content": "The lamp is lit 🙂"},
    {"role": "assistant", "content": "Größe 1234."},
]
VARIABLES = {"n": 7, "word": " Héllo wörld\n", "table": {"b": [1, 2.5, None], "a": {"é": "\"'\n"}}}


def template(name: str) -> str:
    return (TEMPLATES / f"{name}.jinja").read_text()


def learnt(folder: Path, row: dict[str, Any], **options: object) -> list[str]:
    """The stretches of text that are targets, once the tokens are seen to be right."""
    data = write_rows(folder / "chat.jsonl", [row])
    [(inputs, targets)] = examples_in(
        drive("data", model=folder, data=data, **options)["training"][0]
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    messages = row.get("messages") or row["prompt"] + row["completion"]
    ids = tokenizer.apply_chat_template(messages, tools=row.get("tools"))["input_ids"]
    assert inputs == ids[:-1]
    stretches: list[list[int]] = [[]]
    for target, following in zip(targets, ids[1:], strict=True):
        if target == NO_TARGET:
            stretches.append([])
        else:
            assert target == following
            stretches[-1].append(target)
    return [tokenizer.decode(stretch) for stretch in stretches if stretch]


@pytest.mark.parametrize("name", ["default_system", "tools", "thinking", "headers"])
@pytest.mark.parametrize("first", [0, 1])
def test_learns_each_answer_and_its_end(tmp_path: Path, name: str, first: int) -> None:
    write_model(tmp_path, model_files(chat_template=template(name)))
    want = ["The lamp is lit 🙂<|end|>", "Größe 1234.<|end|>"]
    assert learnt(tmp_path, {"messages": CHAT[first:]}) == want


@pytest.mark.parametrize("answer", ["Fine 😐", "很快乐", "\ufdfa first", "\uff21\u0410"])
def test_learns_characters_that_share_bytes_with_the_mark(tmp_path: Path, answer: str) -> None:
    write_model(tmp_path, model_files())
    chat = [CHAT[1], {"role": "assistant", "content": answer}]
    assert learnt(tmp_path, {"messages": chat}) == [f"{answer}<|end|>"]


@pytest.mark.parametrize("kind", [byte_level_tokenizer, sentencepiece_tokenizer])
def test_learns_answers_between_brackets(tmp_path: Path, kind: Any) -> None:
    files = (
        model_files(kind(), tokenizer_class="LlamaTokenizer")
        if kind is sentencepiece_tokenizer
        else model_files()
    )
    write_model(tmp_path, files | {"chat_template.jinja": template("brackets").encode()})
    stretches = [text.strip() for text in learnt(tmp_path, {"messages": CHAT})]
    assert stretches == ["The lamp is lit 🙂 </s>", "Größe 1234. </s>"]


def test_learns_the_reasoning_that_the_template_keeps(tmp_path: Path) -> None:
    write_model(tmp_path, model_files(chat_template=template("thinking")))
    answer = {"role": "assistant", "content": "<think>\nDusk\n</think>\nYes"}
    stretches = learnt(tmp_path, {"messages": [CHAT[1], answer, CHAT[1], answer]})
    assert stretches == ["Yes<|end|>", "Dusk\n</think>\nYes<|end|>"]


def test_learns_tool_calls_but_not_their_results(tmp_path: Path) -> None:
    write_model(tmp_path, model_files(chat_template=template("tools")))
    call = {"function": {"name": "light", "arguments": {"lamp": "é", "on": True}}}
    result = {"role": "tool", "content": "done"}
    messages = [CHAT[1], {"role": "assistant", "tool_calls": [call]}, result, result, CHAT[4]]
    assert learnt(tmp_path, {"messages": messages, "tools": [{"name": "light"}]}) == [
        'CALL light {"lamp": "é", "on": true}<|end|>',
        "Größe 1234.<|end|>",
    ]


def test_a_prompt_of_messages_is_not_learnt(tmp_path: Path) -> None:
    write_model(tmp_path, model_files())
    assert learnt(tmp_path, {"prompt": CHAT[:4], "completion": CHAT[4:]}) == ["Größe 1234.<|end|>"]


@pytest.mark.parametrize(
    ("source", "messages", "cause"),
    [
        (template("brackets"), CHAT[2:], "must take turns"),
        (None, CHAT, "the model has no chat template"),
        ("{% include 'x' %}", CHAT, 'the statement "include" is not supported'),
        ("{{ messages[0].content }}", CHAT, "leaves out the assistant's messages"),
        ("", CHAT[:2], "has no assistant's message"),
        ("", [{"from": "gpt", "value": "Hi"}], 'message 1 must be like {"role"'),
        ("", [{"role": "Assistant", "content": "Hi"}], 'has the role "Assistant"'),
        ("", CHAT * 201, "more than 1000 messages"),
    ],
)
def test_reports_a_bad_chat(tmp_path: Path, source: str | None, messages: Any, cause: str) -> None:
    write_model(tmp_path, model_files(chat_template=source))
    data = write_rows(tmp_path / "chat.jsonl", [{"messages": messages}])
    error = refusal(run(command("muster-preflight", model=tmp_path, data=data)))
    assert "chat.jsonl:1: " in error
    assert cause in error


@pytest.mark.parametrize(
    "source",
    [
        "a\n  {% if n %}\n  b\n  {% endif %}\n  {{ n }}\n  {# c #}\nd\n\n",
        "a \n {%- if n -%} \n b {%+ endif +%}\n  {%+ if n %}c{% endif %} {{- n -}} \r\n d { e",
        r"""{{ 'a\n\t\\ \' \u00e9\x41 }} %}' "b" }}{{ {'k': {'l': 1}} }}""",
        "{{ 1 + 2 * 3 - -4 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 1.5 * 2 }} {{ 'ab' * 2 }}",
        "{{ n ~ 1 ~ none }} {{ [1] + [2] }} {{ true + 1 }} {{ 'a' < 'b' }} {{ n >= 7.0 }}",
        "{{ 0 or '' or 'x' }} {{ n and none }} {{ not n == 7 }} {{ 'y' if no }} {{ no == nil }}",
        "{{ 'll' in word }} {{ 'a' not in table }} {{ 2 in (1, 2) }} {{ 1 in no }} {{ table }}",
        "{{ word[2] }}{{ word[-3:] }}{{ word[::-2] }}{{ word[9:99] }}",
        "{{ table.b.1 }}{{ table.b[9] }}",
        "{{ {'a': 1, 'b': [no]} == {'b': [no], 'a': 1.0} }}",
        "{{ [no, n] | select('defined') | list }}",
        "{% for i in table.b %}{% set outer = loop %}{{ outer.previtem }}/{{ loop['nextitem'] }} "
        "{% endfor %}{{ ['a,\\n', {}, [[]]] | tojson }} {{ table | tojson(indent=0) }}",
        "{{ table | tojson }} {{ table | tojson(indent=2) }} {{ [] | tojson(indent=2) }}",
        "{{ word | trim | upper }} {{ word | length }} {{ word.strip() | capitalize }}",
        "{{ word.split() }} {{ word.split('l', 1) }} {{ word.replace('l', 'L', 2) | lower }}",
        "{{ word.rstrip('d\n') }}|{{ word.endswith(('x', '\n')) }} {{ '-'.join(['a', 'b']) }}",
        "{{ no | default('d') }} {{ '' | d('e', true) }}",
        "{{ table.get('z', 1) }} {{ table.get('z') }}",
        "{{ range(5) | select('odd') | list }} {{ range(9, 0, -3) | reject('in', [6]) | list }}",
        "{{ table.b | first }} {{ table.b | last }} {{ table.b | reverse | map('string') | list }}",
        "{% for k, v in table.items() %}{{ loop.index }}/{{ loop.length }} {{ k }}{% endfor %}",
        "{% for k, v in table | items %}{{ loop.previtem is defined }}{% endfor %}{{ k }}",
        "{% for i in range(9) if i is even %}{% if i == 2 %}{% continue %}{% elif i > 5 %}"
        "{% break %}{% endif %}{{ i }}{% endfor %}{% for i in no %}{% else %}none{% endfor %}",
        "{% for i in [1, 2] %}{{ n }}{% set n = i %}{{ n }}{% endfor %}{{ n }}",
        "{% set s = namespace(a=0) %}{% for i in [1, 2] %}{% set s.a = s.a + i %}"
        "{% endfor %}{{ s.a }}",
        "{% macro f(a, b=2) %}{{ a }}{{ b }}{{ i }}{{ f(a - 1, b=n) if a }}{% endmacro %}"
        "{% for i in [1] %}{{ f(2) }}{% endfor %}",
        "{% set s %}a{{ n }}{% endset %}{{ s | length }}{% generation %}b{% endgeneration %}",
        "{% for v in [n, word, table, [], none, true, no] %}{{ v is string }}{{ v is mapping }}"
        "{{ v is iterable }}{{ v is not none }}{{ v is number }}{{ v is true }}{% endfor %}",
    ],
)
def test_the_language_is_jinja(source: str) -> None:
    [want], _ = render_jinja_template([CHAT], chat_template=source, **VARIABLES)
    assert drive("templates", [{"template": source, **VARIABLES}]) == [want]


def test_the_date_never_changes() -> None:
    source = "{{ strftime_now('%a %d %b %Y') if strftime_now is defined }}"
    assert drive("templates", [{"template": source}]) == ["Fri 26 Jul 2024"]


def repeated(statement: str) -> str:
    return "{% set s = namespace(a='x') %}{% for i in range(999) %}" + statement + "{% endfor %}"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n\n{{ n | wordwrap }}", 'line 3: the filter "wordwrap" is not supported'),
        ("{{ word.zfill(9) }}", 'the method "zfill" is not supported'),
        ("{{ n is prime }}", 'the test "prime" is not supported'),
        ("{{ lipsum() }}", 'the function "lipsum" is not supported'),
        ("{{ table | tojson(sort_keys=true) }}", 'the argument "sort_keys" is not supported'),
        ("{{ 2 ** 3 }}", '"**" is not supported'),
        ("{% set table.a = 1 %}", "namespace()"),
        ("{{ word + n }}", '"+" does not apply to a string and a number'),
        ("{{ no.such }}", "an undefined value"),
        ("{{ n // 0 }}", "divides by 0"),
        ("{% if n %}", "ends too soon"),
        ("{{ 'a }}", "a string is never closed"),
        ("{{" + "(" * 9999 + "}}", "nests too deeply"),
        ("{{ n" + " + n" * 9999 + " }}", "nests too deeply"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests too deeply"),
        (repeated("{% set s.a = [s.a] %}"), "nests too deeply"),
        (repeated("{% set s.a = [s.a, s.a] %}"), "too much work"),
        (repeated("{% set s.a = s.a + s.a %}"), "too much work"),
        (repeated(repeated(repeated(""))), "too much work"),
        ("{% set d = {'x' * 99999: 1} %}" + repeated("{% set s.a = [s.a, d] %}"), "too much work"),
        ("{{ 'ab' * 99999999 }}", "more than 64 MiB"),
        ("x" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda text: text[:40],
)
def test_refuses_by_name_and_bounds_the_work(source: str, cause: str) -> None:
    assert cause in drive("templates", [{"template": source, **VARIABLES}])[0]["error"]
