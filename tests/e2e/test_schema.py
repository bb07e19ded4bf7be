"""The job file's JSON Schema, held against the coordinator's parser."""

import json
import re
from contextlib import closing

import grpc
import jsonschema
import pytest
import yaml
from harness import ROOT, TIMEOUT, Cluster
from muster import api

SCHEMA_FILE = ROOT / "cli/job.schema.json"
SCHEMA = json.loads(SCHEMA_FILE.read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)

# Each is added to `command: x`, unless it starts with a program of its own.
GOOD = """
command: [python, train.py, --epochs, 2]
name: 2024
precision: auto
precision: bf16, fp16
precision: [fp16, bf16]
precision: bfloat16
precision: [torch.bfloat16, Half, FLOAT32]
precision: float16, torch.float
sweep: {precision: [bfloat16, torch.half]}
{time_limit: "24:00:00", hang_timeout: 1-12, fallback_after: "2-00:30", grace: "0:05:00"}
trainer: {data: a.txt, checkpoint_every: "00:10:00"}
x-base: {anything: 1}
precision_guard: off
launch: per-node
repick: on_restart
resources: {gpus: all, gpu_memory: 16GiB, vendors: [nvidia, amd], fp8: true, models: A100}
resources: {gpus: 8, nodes: 2, arch: {nvidia: ">=8.0", amd: [gfx90a]}, exclude_models: [T4]}
resources: {procs: 3, uneven: true, cpus: 2, memory: 1.5 GB, disk: 0, labels: {a/b: 1}}
requires: {cuda: 11.8, rocm: ">=6.0", python: ["torch>=2.4"]}
{inputs: [./data], mounts: /datasets, outputs: [out], checkpoint_dir: out, workdir: ..}
{setup: [pip install x, "true"], python_env: ./.venv, image: "pytorch/pytorch:latest"}
{env: {SEED: 1, EMPTY: }, secrets: [HF_TOKEN], tags: {team: nlp}}
{after: train, resume_from: j-12ab, priority: -5, restarts: 1000, grace: 1h30m}
grace: 90
inputs: [s3://data/train, near]
{outputs_to: s3://runs, secrets: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]}
{checkpoint_dir: /shared/run1/, resume_command: python train.py --resume, fresh_workdir: true}
resume_command: [python, train.py, --resume]
{queue: research, preemptible: false, time_limit: 12h, fallback_after: 0s, hang_timeout: 600}
{time_limit: never, fallback_after: never, hang_timeout: never, repick: when_better}
resources: {gpus: {min: 4, max: 16}, nodes: 2, mix_models: always}
resources: {gpus: 4-16, mix_models: false}
sweep: {LR: [1e-3, 0.1], precision: [bf16], max_running: 2}
trainer: {data: a.txt, learning_rate: 2e-4, epochs: 0.5, checkpoint_every: 10m}
trainer: {data: a.csv, model: gpt2, lora_targets: [c_attn], packing: false, output: merged}
{trainer: {data: a.txt, model: a/b}, sweep: {trainer.gradient_checkpointing: [true, false]}}
{trainer: {data: a.txt, checkpoint_every: 100}, sweep: {trainer.seed: [1, 2]}}
"""
BAD = """
command: []
command: {a: b}
{command: x, trainer: {data: a.txt}}
name: my job
gpus: 2
queue: my team
preemptible: maybe
time_limit: 0
time_limit: 31536001
fallback_after: -1
hang_timeout: soon
time_limit: "12:30"
precision: float64
precision: torch.bf16
script_findings: {default_launch: true}
workdir: {left_out: {a: b}}
resources: {x-base: 1}
precision: bf61
precision: []
precision: [bf16, bf16]
precision_guard: strict
launch: torchrun
repick: always
resources: 2
resources: {gpus: [4, 16]}
resources: {gpus: 0-4}
resources: {gpus: {min: 4}}
resources: {gpus: {max: 4}}
resources: {gpus: {min: 0, max: 4}}
resources: {gpus: {min: 1, most: 4}}
resources: {gpus: 2, mix_models: sometimes}
resources: {gpu: 1}
resources: {gpus: -1}
resources: {gpus: two}
resources: {nodes: 0}
resources: {memory: 16}
resources: {memory: 16 GiG}
resources: {gpus: 1, vendors: [apple]}
resources: {gpus: 1, arch: {intel: xe}}
requires: [torch]
mounts: [data]
outputs: [/tmp/x]
outputs: [../x]
outputs: ["*.pt"]
checkpoint_dir: /
checkpoint_dir: s3://bucket/run
outputs: [gs://bucket/model]
inputs: https://example.org/data.zip
mounts: [s3://bucket]
{outputs_to: gs://runs, secrets: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]}
workdir: https://example.org/code.git
resume_command: []
{trainer: {data: a.txt}, resume_command: x}
fresh_workdir: sometimes
image: --privileged
env: {1A: x}
env: {A: [x]}
secrets: [A=b]
secrets: {A: b}
after: [a/b]
restarts: 1001
priority: high
grace: soon
tags: {a b: c}
sweep: {}
sweep: {LR: 0.1}
sweep: {LR: []}
sweep: {a.b: [1]}
sweep: {precision: [fp8]}
sweep: {N: [1], max_running: 0}
trainer: {steps: 1}
trainer: {data: a.txt, steps: 1, epochs: 1}
trainer: {data: a.txt, model: gpt2, method: dora}
trainer: {data: a.txt, packing: 2}
{trainer: {data: a.txt}, sweep: {trainer.data: [b.txt]}}
"""


@pytest.fixture(scope="module")
def complaint_about(tmp_path_factory):
    """What the coordinator's parser says of a job; empty if it takes it."""
    with closing(Cluster(tmp_path_factory.mktemp("schema"))) as cluster:
        cluster.start_coordinator()
        admin = cluster.connection("admin")
        credentials = grpc.ssl_channel_credentials(admin["ca"].encode())
        token = [("authorization", f"Bearer {admin['token']}")]
        with grpc.secure_channel(
            cluster.address, credentials, [("grpc.enable_http_proxy", 0)]
        ) as channel:
            parse = channel.unary_unary("/muster.v1.JobService/ParseJob")

            def complaint(job):
                request = api.ParseJobRequest(text=json.dumps(job).encode())
                try:
                    parse(request.SerializeToString(), metadata=token, timeout=TIMEOUT)
                except grpc.RpcError as error:
                    if error.code() != grpc.StatusCode.INVALID_ARGUMENT:
                        raise
                    return error.details()
                return ""

            yield complaint


def job_of(fields):
    return fields if {"command", "trainer"} & fields.keys() else {"command": "x", **fields}


def nested(path, value):
    fields = {"data": "a.txt", "steps": 10**9} if path[0] == "trainer" and path[1:] else {}
    if path[1:] == ("sequence_length",):  # That of `tiny` is shorter.
        fields["model"] = "a/b"
    for key in reversed(path[1:]):
        value = {key: value}
    return job_of({path[0]: {**fields, **value} if fields else value})


def blocks(schema=SCHEMA, path=()):
    """Each level with fixed keys, and their schemas."""
    if "properties" in schema and path != ("sweep",):
        yield path, schema["properties"]
        for key, inner in schema["properties"].items():
            yield from blocks(inner, (*path, key))


def test_the_command_prints_the_file(machine):
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    assert machine.muster("schema").stdout == SCHEMA_FILE.read_text()


def test_it_accepts_every_example():
    files = [
        path
        for path in ROOT.glob("examples/*/*.yaml")
        if path.parent.name not in ("fleets", "inventories")
    ]
    assert len(files) >= 5
    for path in files:
        VALIDATOR.validate(yaml.safe_load(path.read_text()))


def test_it_has_the_parsers_keys_at_each_level(complaint_about):
    # Any key of the parser's is a word in its source, or a field of the API.
    sources = [*ROOT.glob("coordinator/core/spec/*.cc"), ROOT / "proto/muster/v1/job.proto"]
    text = "".join(path.read_text() for path in sources)
    words = {a or b for a, b in re.findall(r'"([a-z][a-z0-9_]*)"|(\w+) = \d+;', text)}
    assert [path for path, _ in blocks()] == [
        (),
        ("trainer",),
        ("resources",),
        ("resources", "arch"),
        ("requires",),
    ]
    for path, properties in blocks():
        known = {
            word
            for word in words | properties.keys()
            # A key without a value is passed over, if it is known.
            if not re.search(
                "unknown|not a known|not supported", complaint_about(nested((*path, word), None))
            )
        }
        # The parser knows this one only to explain why it is refused.
        assert known - {"intel"} == properties.keys(), path
        assert all("description" in inner for inner in properties.values())


def test_it_has_the_parsers_ranges(complaint_about):
    checked = 0
    for path, properties in blocks():
        for key, schema in properties.items():
            if "maximum" not in schema or key in ("epochs", "grace"):
                continue
            low, high = schema["minimum"], schema["maximum"]
            for value in (low - 1, low, high, high + 1):
                complaint = complaint_about(nested((*path, key), value))
                is_out_of_range = bool(re.search("between|from .* to|a number of steps", complaint))
                assert is_out_of_range == (not low <= value <= high), (key, value, complaint)
            checked += 1
    assert checked > 15


@pytest.mark.parametrize(("lines", "is_good"), [(GOOD, True), (BAD, False)], ids=["good", "bad"])
def test_both_judge_a_file_alike(complaint_about, lines, is_good):
    for line in lines.strip().splitlines():
        job = job_of(yaml.safe_load(line))
        complaint = complaint_about(job)
        assert (VALIDATOR.is_valid(job), not complaint) == (is_good, is_good), (line, complaint)
