"""Trains a LoRA adapter on JSON Lines with a `prompt` and an `answer`; with --four-bit, QLoRA.

pirate.jsonl is model-written.
"""

import argparse
import json
import os
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
    set_seed,
)

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
NO_LOSS = -100


def encode_prompt(tokenizer: Any, prompt: str) -> list[int]:
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": prompt}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def encode(tokenizer: Any, row: dict[str, str]) -> dict[str, list[int]]:
    prompt = encode_prompt(tokenizer, row["prompt"])
    answer = tokenizer.encode(row["answer"] + tokenizer.eos_token, add_special_tokens=False)
    return {"input_ids": prompt + answer, "labels": [NO_LOSS] * len(prompt) + answer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", default="pirate.jsonl")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--four-bit", action="store_true")
    parser.add_argument("--try-on", default="What is the capital of Italy?")
    options = parser.parse_args()
    set_seed(0)

    arguments = TrainingArguments(
        output_dir="out",
        max_steps=options.steps,
        per_device_train_batch_size=2,
        learning_rate=2e-3,
        logging_steps=2,
        save_total_limit=1,
        ddp_find_unused_parameters=False,
    )
    # Muster sets autocast, but the dtype of the frozen weights is the script's to choose.
    dtype = DTYPES[os.environ.get("MUSTER_PRECISION", "fp32")]
    four_bit = options.four_bit and BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )
    base = AutoModelForCausalLM.from_pretrained(
        options.model,
        dtype=dtype,
        quantization_config=four_bit or None,
        device_map={"": arguments.device},
    )
    model = get_peft_model(
        base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    )
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    with open(options.data, encoding="utf-8-sig") as file:
        examples = [encode(tokenizer, json.loads(line)) for line in file if line.strip()]

    trainer = Trainer(
        model=model,
        args=arguments,
        train_dataset=examples,
        data_collator=DataCollatorForSeq2Seq(tokenizer),
    )
    trainer.train()
    trainer.save_model(os.path.join(os.environ.get("MUSTER_OUTPUT_DIR", "out"), "adapter"))
    if trainer.is_world_process_zero():
        prompt = torch.tensor([encode_prompt(tokenizer, options.try_on)], device=arguments.device)
        reply = model.eval().generate(prompt, max_new_tokens=8, do_sample=False)
        print(f"base layers: {type(base.model.layers[0].mlp.up_proj.base_layer).__name__}")
        print(
            options.try_on, tokenizer.decode(reply[0, prompt.shape[1] :], skip_special_tokens=True)
        )


if __name__ == "__main__":
    main()
