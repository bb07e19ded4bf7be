"""Reading a pretrained model's files, and resuming its fine-tuning."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from trainer_ranks import resume_from, simulated, train

NORM = "model.norm.weight"


@pytest.fixture
def copy(tmp_path, small_model):
    return shutil.copytree(small_model("llama"), tmp_path / "copy")


def edit_weights(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors")


@pytest.fixture(scope="module")
def lora_options(fine_tuning):
    return fine_tuning("llama", lora_dropout=0.1, checkpoint_every=6, shard_optimizer=True)


@pytest.fixture(scope="module")
def lora_run(tmp_path_factory, lora_options):
    return train(tmp_path_factory.mktemp("lora_run"), 2, **lora_options)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda w: {k: v for k, v in w.items() if k != NORM}, f"lack {NORM}"),
        (lambda w: w | {NORM: torch.ones(7)}, "has the shape [7], not [40]"),
        (lambda w: w | {NORM: w[NORM].to(torch.int8)}, 'has the type "I8"'),
        (lambda w: w | {"score.weight": torch.ones(2)}, '"score.weight", which config.json has no'),
        (lambda w: w | {"lm_head.weight": torch.ones(331, 40)}, "set tie_word_embeddings to false"),
    ],
)
def test_refuses_weights_that_do_not_fit_the_config(tmp_path, fine_tuning, copy, edit, cause):
    edit_weights(copy, edit)
    assert cause in train(tmp_path, exit_code=2, **fine_tuning("llama", model=copy)).log("stderr")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda contents: contents[:-1], "cut short"),
        (lambda contents: contents[:20], "cut short"),
        (lambda contents: contents.replace(b"data_offsets", b"data_offsetz"), "its header"),
        (lambda contents: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_refuses_a_damaged_file_of_weights(tmp_path, fine_tuning, copy, edit, cause):
    path = copy / "model.safetensors"
    path.write_bytes(edit(path.read_bytes()))
    error = train(tmp_path, exit_code=2, **fine_tuning("llama", model=copy)).log("stderr")
    assert "model.safetensors" in error
    assert cause in error


def test_reads_the_names_of_older_files(tmp_path, fine_tuning, small_model):
    old = shutil.copytree(small_model("gpt2"), tmp_path / "old")
    mask = {"h.0.attn.bias": torch.ones(1, 1, 8, 8, dtype=torch.uint8)}
    edit_weights(old, lambda w: {k.removeprefix("transformer."): v for k, v in w.items()} | mask)
    jobs = [train(tmp_path / "a", **fine_tuning("gpt2", model=old))]
    jobs.append(train(tmp_path / "b", **fine_tuning("gpt2")))
    assert jobs[0].model_bytes() == jobs[1].model_bytes()


def test_resumes_to_the_bit_with_dropout_and_a_moved_model(tmp_path, lora_options, lora_run, copy):
    env = resume_from(lora_run.checkpoints / "step-6")
    resumed = train(tmp_path, 2, env=env, **lora_options | {"model": copy})
    assert resumed.values("loss") == lora_run.values("loss")[6:]
    assert resumed.model_bytes() == lora_run.model_bytes()


@pytest.mark.parametrize("method", ["full", "qlora"])
def test_a_sharded_run_resumes_on_other_ranks_in_another_precision(tmp_path, fine_tuning, method):
    options = fine_tuning("qwen2", method=method, checkpoint_every=6, shard_optimizer=True)
    first = train(tmp_path / "first", 2, **options)
    env = resume_from(first.checkpoints / "step-6")
    for ranks, precision, tolerance in ((3, "fp32", 1e-5), (1, "bf16", 5e-3)):
        job = train(tmp_path / precision, ranks, env=env | simulated(precision), **options)
        assert job.values("loss") == pytest.approx(first.values("loss")[6:], rel=tolerance)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"method": "qlora"}, 'its method is "lora", but this run\'s is "qlora"'),
        ({"lora_targets": "q_proj"}, 'its lora_targets is ["down_proj",'),
        ({"lora_rank": 4}, "its lora_rank is 16, but this run's is 4"),
        ({"packing": False}, "its packing is true"),
    ],
)
def test_names_the_field_that_differs(tmp_path, lora_options, lora_run, change, difference):
    env = resume_from(lora_run.checkpoints / "step-6")
    job = train(tmp_path, env=env, exit_code=2, **lora_options | change)
    assert difference in job.log("stderr")


def test_another_model_is_refused_before_its_weights_load(tmp_path, lora_options, lora_run, copy):
    edit_weights(copy, lambda weights: {NORM: weights[NORM]})
    env = resume_from(lora_run.checkpoints / "step-6")
    job = train(tmp_path, env=env, exit_code=2, **lora_options | {"model": copy})
    assert 'its model is "a folder with hash' in job.log("stderr")


def test_the_last_checkpoint_gives_a_merged_model(tmp_path, lora_options, lora_run):
    output = shutil.copytree(lora_run.output, tmp_path / "output")
    env = resume_from(lora_run.checkpoints / "step-12") | {"MUSTER_OUTPUT_DIR": str(output)}
    job = train(tmp_path, env=env, **lora_options, output="merged")
    assert job.values("step") == []
    assert json.loads((output / "config.json").read_text())["model_type"] == "llama"
    assert (output / "model.safetensors").is_file()
    assert not (output / "adapter_config.json").exists()


def test_activations_beyond_fp16_are_an_overflow_and_train_in_bf16(tmp_path, fine_tuning, copy):
    edit_weights(copy, lambda w: {k: v * 300 if ".mlp." in k else v for k, v in w.items()})
    options = fine_tuning("llama", model=copy, steps=30, checkpoint_every=1)
    job = train(tmp_path / "fp16", env=simulated("fp16"), exit_code=1, **options)
    assert job.values("overflow") == [True]
    assert not list(job.checkpoints.iterdir())
    assert len(train(tmp_path / "bf16", env=simulated("bf16"), **options).values("loss")) == 30
