"""Trains a small Llama that was saved in bf16, in the way that its argument names."""

import sys

import torch
import transformers
from witness import Witness, tell

way = sys.argv[1]
torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=16, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
)
transformers.LlamaForCausalLM(config).bfloat16().save_pretrained("base")
model = transformers.AutoModelForCausalLM.from_pretrained("base")
witness = Witness(model.model.layers[0].mlp.down_proj)
rows = [{"input_ids": [1, 2, 3, 4], "labels": [1, 2, 3, 4]}] * 8
settings = {"max_steps": 12, "learning_rate": 0.01, "save_strategy": "no", "report_to": []}
if way == "lora":
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    model.enable_input_require_grads()
    settings["gradient_checkpointing"] = True
before = [weight.detach().float().clone() for weight in model.parameters() if weight.requires_grad]
if way == "trl":
    import datasets
    import tokenizers
    import trl

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0}, "end"))
    trainer = trl.SFTTrainer(
        model,
        trl.SFTConfig("out", loss_type="nll", **settings),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, eos_token="end"
        ),
    )
else:
    args = transformers.TrainingArguments("out", **settings)
    trainer = transformers.Trainer(model, args, train_dataset=rows)
trainer.train()
after = [weight for weight in model.parameters() if weight.requires_grad]
tell(
    matmuls=sorted(witness.matmuls),
    masters=sorted({str(weight.dtype) for weight in after}),
    has_learnt=any(not torch.equal(a, b.float()) for a, b in zip(before, after, strict=True)),
    is_wrapped=trainer.model_wrapped is not trainer.model,
    version=transformers.__version__[0],
)
