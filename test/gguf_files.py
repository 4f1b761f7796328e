"""A Qwen2.5-VL that is in memory, as the two files that llama.cpp loads."""

import json
from pathlib import Path
from typing import Any

import gguf
import torch

_VISION_NAMES = {
    "blocks.": "v.blk.", "attn.proj": "attn_out", "attn.": "attn_", "norm1": "ln1", "norm2": "ln2",
    "mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
    "merger.ln_q": "v.post_ln", "merger.mlp": "mm",
}  # fmt: skip


def write_gguf(model: Any, processor: Any, folder: Path) -> tuple[Path, Path]:
    files = folder / "language.gguf", folder / "vision.gguf"
    for writer in _language(model, processor, files[0]), _vision(model, processor, files[1]):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    return files


def _language(model: Any, processor: Any, file: Path) -> Any:
    writer, config = gguf.GGUFWriter(file, "qwen2vl"), model.config.text_config
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_sections([*config.rope_parameters["mrope_section"], 0])
    _add_tokenizer(writer, processor, config.vocab_size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2VL, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "visual" not in name:
            _add(writer, str(names.get_name(name.replace("language_model.", ""), (".weight", ".bias"))), weight)
    return writer


def _add_tokenizer(writer: Any, processor: Any, size: int) -> None:
    tokenizer, kinds = processor.tokenizer, gguf.TokenType
    words = {number: word for word, number in tokenizer.get_vocab().items()}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([words.get(number, f"[unused{number}]") for number in range(size)])
    known = dict.fromkeys(words, kinds.NORMAL) | dict.fromkeys(tokenizer.added_tokens_decoder, kinds.CONTROL)
    writer.add_token_types([known.get(number, kinds.UNUSED) for number in range(size)])
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_eos_token_id(tokenizer.convert_tokens_to_ids("<|im_end|>"))
    writer.add_bos_token_id(tokenizer.convert_tokens_to_ids("<|endoftext|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(processor.chat_template)


def _vision(model: Any, processor: Any, file: Path) -> Any:
    writer, config = gguf.GGUFWriter(file, "clip"), model.config.vision_config
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("qwen2.5vl_merger")
    writer.add_vision_projection_dim(config.out_hidden_size)
    writer.add_vision_image_size(560)  # it only sizes the warm-up
    writer.add_vision_patch_size(config.patch_size)
    writer.add_vision_embedding_length(config.hidden_size)
    writer.add_vision_feed_forward_length(config.intermediate_size)
    writer.add_vision_block_count(config.depth)
    writer.add_vision_head_count(config.num_heads)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_use_silu(True)
    writer.add_vision_n_wa_pattern(config.fullatt_block_indexes[0] + 1)
    writer.add_vision_image_mean(list(processor.image_processor.image_mean))
    writer.add_vision_image_std(list(processor.image_processor.image_std))
    for name, weight in model.model.visual.named_parameters():
        for ours, theirs in _VISION_NAMES.items():
            name = name.replace(ours, theirs)
        if name.startswith("patch_embed"):  # a kernel for each of a patch's two instants
            parts = {"v.patch_embd.weight": weight[:, :, 0], "v.patch_embd.weight.1": weight[:, :, 1]}
        elif "qkv" in name:
            parts = {name.replace("qkv", letter): part for letter, part in zip("qkv", weight.chunk(3), strict=True)}
        else:
            parts = {name: weight}
        for each in parts.items():
            _add(writer, *each)
    return writer


def _add(writer: Any, name: str, weight: torch.Tensor) -> None:
    writer.add_tensor(name, weight.detach().float().contiguous().numpy())
