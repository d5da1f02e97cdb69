"""Tiny random checkpoints of each family, as Transformers builds and saves them."""

from tests import llama_files

WINDOW = 7
_LLAMA_3 = {
    "rope_type": "llama3", "factor": 8.0, "rope_theta": 5e2, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 64,
}  # fmt: skip
_LINEAR = {"rope_type": "linear", "factor": 4.0}
_GEMMA = {"head_dim": 16, "sliding_window": WINDOW, "query_pre_attn_scalar": 20}
_SLIDING = {"use_sliding_window": True, "sliding_window": WINDOW}
CONFIGS = {
    "llama": {"model_type": "llama", "tie_word_embeddings": False},
    "llama with biases": {
        "model_type": "llama", "attention_bias": True, "mlp_bias": True, "head_dim": 12,
        "rope_parameters": _LINEAR | {"rope_theta": 1e4},
    },
    "llama 3": {"model_type": "llama", "rope_parameters": _LLAMA_3, "tie_word_embeddings": True},
    "mistral": {"model_type": "mistral", "sliding_window": WINDOW},
    "qwen2": {"model_type": "qwen2", "max_window_layers": 2, **_SLIDING},
    "qwen3": {"model_type": "qwen3", "head_dim": 16, "max_window_layers": 2, **_SLIDING},
    "gemma2": {
        "model_type": "gemma2", "attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0,
        **_GEMMA,
    },
    "gemma3": {
        "model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_scaling": _LINEAR, **_GEMMA
    },
    "smollm3": {"model_type": "smollm3", "no_rope_layer_interval": 2, **_SLIDING},
}  # fmt: skip
SIZES = {
    "vocab_size": 400, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048,
    "pad_token_id": None, "bos_token_id": 0, "eos_token_id": 2,
}  # fmt: skip


def randomised(network):
    import torch

    torch.manual_seed(0)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, 0.5 * (weight.ndim == 1), 0.25)
    return network.eval()


def write(folder, family, dtype="float32", **changes):
    """Saves shards beside a small tokenizer, and returns the model as Transformers loads it."""
    import torch
    import transformers

    (llama_files.write(folder) / "model.safetensors").unlink()
    config = transformers.AutoConfig.for_model(**SIZES | CONFIGS[family] | changes)
    network = randomised(transformers.AutoModelForCausalLM.from_config(config))
    network.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="60KB")
    # Only the plain attention caps Gemma 2's scores.
    options = {"dtype": "float32", "attn_implementation": "eager"}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options).eval()


def write_gemma_3_with_vision(folder):
    """As `write`, for the layout that Gemma 3 has from 4B up."""
    import transformers

    (llama_files.write(folder) / "model.safetensors").unlink()
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.Gemma3Config(
        text_config=SIZES | CONFIGS["gemma3"],
        vision_config=vision | {"num_attention_heads": 1, "image_size": 28, "patch_size": 14},
        mm_tokens_per_image=4,
    )
    network = randomised(transformers.Gemma3ForConditionalGeneration(config))
    network.save_pretrained(folder)
    return network
