"""Jobs that fine-tune a pretrained model: the checks at submit, the plan, and the run."""

import json
import shutil
from contextlib import closing

import muster
import pytest
import sdk_client
from harness import A100, BIN, ROOT, T4, nodes_of
from mock_hub import TOKEN, Hub
from small_models import save_examples, save_model

GTX_1660 = {"vendor": "nvidia", "model": "GeForce GTX 1660 Ti", "arch": "7.5", "pci_id": 0x2182}
# The shape of SmolLM2-360M.
LARGER = {
    "hidden_size": 960,
    "intermediate_size": 2560,
    "num_hidden_layers": 32,
    "num_attention_heads": 15,
    "num_key_value_heads": 5,
    "head_dim": 64,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save_model("llama", tmp_path_factory.mktemp("saved") / "model")


@pytest.fixture
def hub(cluster, saved):
    """Known to the client and to the agents that start later."""
    with closing(Hub({path.name: path.read_bytes() for path in saved.iterdir()})) as made:
        cluster.env["HF_ENDPOINT"] = made.url
        yield made


@pytest.fixture
def client(cluster, hub, monkeypatch):
    for name in ("HF_TOKEN", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    yield from sdk_client.connect(cluster, monkeypatch)


def job_file(machine, fields=None, **options):
    save_examples(machine.work / "rows.jsonl")
    trainer = {"model": "lab/model", "data": "rows.jsonl", "epochs": 1, **options}
    return machine.write("job.yaml", {"name": "tune", "trainer": trainer, **(fields or {})})


def reshape(hub, **changes):
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | changes).encode()


def start_small_card(cluster):
    inventory = cluster.write("gtx.yaml", {"devices": [{**GTX_1660, "memory": "6GiB"}]})
    cluster.start_agent("gtx", inventory=inventory)


def test_a_hub_model_trains_on_two_nodes_for_the_steps_that_submit_said(cluster, hub):
    for name in "ab":
        cluster.start_agent(name, env={"HF_HOME": cluster.folder / f"cache-{name}"})
    said = cluster.muster("run", job_file(cluster, lora_targets=["q_proj", "v_proj"]), "--nodes", 2)
    steps = cluster.status("tune")["progress"]["total_steps"]
    assert f"its epochs come to {steps} steps" in said.stderr
    adapter = json.loads(cluster.fetch("tune")["adapter_config.json"])
    assert sorted(adapter["target_modules"]) == ["q_proj", "v_proj"]
    assert [request.method for request in hub.storage.requests].count("GET") == 2


@pytest.mark.parametrize("where", ["beside", "elsewhere", "mounted", "private"])
def test_a_models_folder_reaches_the_node(one_node, saved, where):
    shutil.copytree(saved, one_node.work / "base")
    model = "base" if where in ("beside", "private") else str(saved)
    file = job_file(one_node, {"mounts": [str(saved)]} if where == "mounted" else {}, model=model)
    one_node.muster("run", file, env={"MUSTER_CONFIG": None} if where == "private" else {})
    if where == "private":
        assert list(one_node.work.glob("muster-output/*/adapter_model.safetensors"))
        return
    sent = [given["path"] for given in one_node.status("tune")["spec"]["inputs"]]
    assert sent == {"beside": ["base"], "elsewhere": ["model"], "mounted": []}[where]
    assert "adapter_model.safetensors" in one_node.fetch("tune")


@pytest.mark.parametrize("sender", ["command", "sdk"])
def test_links_in_caches_and_a_sweeps_folders_arrive(one_node, client, saved, sender):
    project = one_node.work / "project"
    blobs = shutil.copytree(saved, project / "models--lab--model/blobs")
    snapshot = blobs.parent / "snapshots/c0"
    snapshot.mkdir(parents=True)
    for blob in list(blobs.iterdir()):
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    (project / "rows.jsonl").symlink_to(save_examples(project / "77"))
    one_node.write("rows.jsonl", "not the one beside the job file")
    trainer = {
        "data": "rows.jsonl",
        "prompt_column": "prompt",
        "completion_column": "completion",
        "steps": 1,
    }
    sweep = {"trainer.model": [str(saved), str(snapshot.relative_to(project))]}
    file = one_node.write("project/job.yaml", {"name": "s", "trainer": trainer, "sweep": sweep})
    client.submit(file) if sender == "sdk" else one_node.muster("submit", file)
    first, second = (job.spec.trainer.model for job in client.sweep("s").wait(check=True))
    assert first == "./model"
    assert second.endswith("/models--lab--model/snapshots/c0")


def test_faults_are_found_before_the_queue_and_the_weights(cluster, hub):
    cluster.start_agent("a")

    def refusal(code=2, **options):
        return cluster.muster("submit", job_file(cluster, **options), code=code).stderr

    assert "no such model" in refusal(model="lab/modle")
    assert "no such folder" in refusal(model="./base")
    assert "/no/such/model" in refusal(3, model="/no/such/model")
    assert "c_attn" in refusal(lora_targets="c_attn")
    cluster.write("bad.jsonl", '{"text": "fine"}\n{"text": \n')
    assert "bad.jsonl:2" in refusal(data="bad.jsonl")
    reshape(hub, model_type="mamba")
    hub.refs["main"] = "c1" * 20
    assert "mamba" in refusal()
    assert (cluster.json("jobs")["jobs"], hub.storage.requests) == ([], [])


def test_a_resumed_job_keeps_its_commit_when_the_branch_moves(cluster, hub):
    cluster.start_agent("a")
    cluster.muster("run", job_file(cluster))
    hub.refs.update(old=hub.refs["main"], main="c1" * 20)
    job = cluster.muster("resubmit", "tune", "--resume").stdout.strip()
    cluster.finish(job)
    assert json.loads(cluster.fetch(job)["adapter_config.json"])["revision"] == hub.refs["old"]


def test_a_gated_model_needs_the_token_that_the_job_will_have(cluster, hub):
    hub.is_gated = True
    cluster.start_agent("a", env={"HF_HOME": cluster.folder / "cache"})
    file = job_file(cluster)
    refused = cluster.muster("submit", file, env={"HF_TOKEN": TOKEN}, code=2).stderr
    assert "secrets: [HF_TOKEN]" in refused
    cluster.muster("secret", "set", "HF_TOKEN", input=TOKEN, stdin=None)
    assert "the node will check" in cluster.muster("run", file, "--secret", "HF_TOKEN").stderr
    checked = cluster.muster("plan", file, "--secret", "HF_TOKEN", env={"HF_TOKEN": TOKEN})
    assert "the node will check" not in checked.stderr
    assert "micro-batches" in checked.stdout


def test_only_trusted_repositories_are_loaded(cluster, hub, saved):
    cluster.restart_coordinator("--trusted-model", "old/*")
    cluster.start_agent("a", env={"HF_HOME": cluster.folder / "cache"})
    file = job_file(cluster, model="old/model")
    # Without the hub the name looks right, and it is the node that finds out.
    ran = cluster.muster("run", file, env={"HF_HUB_OFFLINE": "1"}, code=2)
    assert '"lab/model" is not among' in ran.stdout
    assert '"lab/model" is not among' in cluster.muster("submit", file, code=2).stderr
    assert (
        "is not among"
        in cluster.muster("submit", job_file(cluster, model=str(saved)), code=2).stderr
    )
    assert hub.storage.requests == []

    cluster.restart_coordinator("--trusted-model", "LAB/*")
    file = job_file(cluster, model="old/model")
    assert "HF_HOME" in cluster.muster("submit", file, "--env", "HF_HOME=/tmp", code=2).stderr
    cluster.muster("run", file)


def test_each_card_gets_its_own_plan_or_is_passed_over(cluster, hub):
    reshape(hub, **LARGER)
    start_small_card(cluster)
    file = job_file(cluster, {"resources": {"gpus": 1}}, method="full")
    small = cluster.json("plan", file)
    assert small["placement"]["precision"] == "fp32"
    assert small["memory_plan"]["offload_optimizer"]
    assert int(small["memory_plan"]["device_bytes"]) < 6 << 30
    assert "the optimizer in host memory" in cluster.muster("plan", file).stdout

    unaided = ("--set", "trainer.offload_optimizer=false")
    refused = cluster.muster("submit", file, *unaided, code=3).stderr
    assert "has only 6 GiB, and the trainer needs" in refused
    assert "`memory: auto`" in refused

    cluster.start_agent("a100", inventory=A100)
    assert (
        cluster.json("plan", file, *unaided, "--precision", "fp32")["placement"]["nodes"][0]["node"]
        == "a100"
    )
    large = cluster.json("plan", file)
    assert large["placement"]["precision"] == "bf16"
    assert not large["memory_plan"]["offload_optimizer"]
    assert not large["memory_plan"]["gradient_checkpointing"]


def test_the_trainer_follows_the_plan_for_its_card(cluster, hub):
    start_small_card(cluster)
    file = job_file(cluster, {"resources": {"gpus": 1}}, offload_optimizer=True)
    planned = cluster.json("plan", file)["memory_plan"]
    cluster.muster("run", file)
    job = cluster.status("tune")
    assert nodes_of(job) == ["gtx"]
    assert job["progress"]["metrics"]["estimated_memory_bytes"] == int(planned["device_bytes"])


def test_a_family_that_overflows_is_not_given_fp16_unasked(cluster, hub):
    cluster.start_agent("t4", inventory=T4)
    file = job_file(cluster, {"resources": {"gpus": 1}})
    assert cluster.json("plan", file)["placement"]["precision"] == "fp16"
    reshape(hub, model_type="qwen2")
    hub.refs["main"] = "c1" * 20
    assert cluster.json("plan", file)["placement"]["precision"] == "fp32"
    assert cluster.json("plan", file, "--precision", "fp16")["placement"]["precision"] == "fp16"


def test_findings_do_not_outlive_what_they_were_about(cluster, hub):
    later = "--wait-for-hardware"
    sweep = {"sweep": {"trainer.packing": [True, False]}}
    cluster.muster("submit", job_file(cluster, sweep), later)
    found = cluster.status("tune-2")["spec"]["trainer_findings"]
    assert (found["repository"], found["steps"]) == ("lab/model", "0")
    other = cluster.muster("resubmit", "tune-1", "--set", "trainer.model=a/b", later).stdout.strip()
    assert "trainer_findings" not in cluster.status(other)["spec"]
    sweep = {"sweep": {"trainer.model": ["lab/model", "lab/modle"]}}
    assert "modle" in cluster.muster("submit", job_file(cluster, sweep), later, code=2).stderr


@pytest.mark.parametrize("has_program", [False, True])
def test_the_python_sdk_checks_too(one_node, client, hub, saved, monkeypatch, has_program):
    if has_program:
        monkeypatch.setenv("PATH", str(BIN))
    assert client.plan(job_file(one_node, model="old/model")).memory_plan.micro_batch_size > 0
    for options in ({"model": "lab/modle"}, {"lora_targets": "c_attn"}, {"model": "./base"}):
        with pytest.raises(muster.InvalidJob, match=next(iter(options.values()))):
            client.submit(job_file(one_node, **options))
    job = client.submit(job_file(one_node, model=str(saved), packing=False))
    status = job.wait(check=True)
    assert status.spec.trainer_findings.steps == (status.progress.total_steps if has_program else 0)
    assert (job.fetch() / "adapter_model.safetensors").exists()


@pytest.mark.slow
def test_the_example(machine):
    machine.muster("run", ROOT / "examples/finetune/job.yaml", env=sdk_client.download_settings())
    (summary,) = (
        json.loads(p.read_text()) for p in machine.work.glob("muster-output/*/summary.json")
    )
    assert summary["final_validation_loss"] < summary["initial_validation_loss"] - 0.5
