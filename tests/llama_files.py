"""A tiny random Llama checkpoint, in the files that Transformers writes."""

import json

import numpy as np
import safetensors.numpy
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from tests import toys

CONFIG = {
    "model_type": "llama",
    "vocab_size": 400,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": True,
}
CHATML = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nBe brief.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# As Gemma 2's template, it refuses a system message, and roles that do not alternate.
STRICT = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate.') }}{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_LAYER = {
    "input_layernorm": (16,),
    "post_attention_layernorm": (16,),
    "self_attn.q_proj": (16, 16),
    "self_attn.k_proj": (8, 16),
    "self_attn.v_proj": (8, 16),
    "self_attn.o_proj": (16, 16),
    "mlp.gate_proj": (24, 16),
    "mlp.up_proj": (24, 16),
    "mlp.down_proj": (16, 24),
}


def write(folder, template=CHATML, without=(), extra=None, logit_scale=1, added=()):
    """LoRA leaves the output layer frozen, so only a larger `logit_scale` lets it become sure."""
    folder.mkdir(exist_ok=True)
    shapes = {f"layers.{n}.{name}": shape for n in range(2) for name, shape in _LAYER.items()}
    shapes |= {"embed_tokens": (400, 16), "norm": (16,)} | (extra or {})
    rng = np.random.default_rng(0)
    tensors = {
        f"model.{name}.weight": np.float32(rng.normal(len(shape) == 1, 0.2, shape))
        for name, shape in shapes.items()
        if name not in without
    }
    tensors["model.norm.weight"] *= logit_scale
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))

    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(toys.texts() + ["user\nassistant\n"] * 3000, trainer)
    backend.add_tokens(list(added))  # They are not flagged as special.
    backend.save(str(folder / "tokenizer.json"))
    about = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": template}
    about["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(about))
    return folder
