"""A tiny GPT-2 and a tiny LTX-Video, with random weights and vocabularies of their own.

The same call always writes the same model, and leaves torch's generator as it was.
"""

import io
import json
import shutil
from pathlib import Path

import diffusers
import sentencepiece
import tokenizers
import torch
import transformers
from tiny_models import stirred

CORPUS = [
    "A red fox runs over the green hills at dawn, and the camera follows it.",
    "Waves break on a black beach while 3 gulls circle in the grey sky.",
    "It's raining in the café; they're waiting, and we'll wait with them.",
    "The quick brown dog jumps over 12 lazy sheep in the year 2048!",
    "Snow falls on the quiet  town.\n\nThe lights come on,   one by one.",
    "猫と海, 猫と山 🐈 🐈",
]
END = "<|endoftext|>"


def gpt2_tokenizer():
    """384 tokens, of which the end token is the last, as in the published GPT-2."""
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator(CORPUS, vocab_size=383, min_frequency=1, show_progress=False)
    model = json.loads(pairs.to_str())["model"]
    vocabulary = model["vocab"] | {END: len(model["vocab"])}
    whole = tokenizers.ByteLevelBPETokenizer(vocabulary, [tuple(pair) for pair in model["merges"]])
    return transformers.GPT2Tokenizer(tokenizer_object=whole._tokenizer, model_max_length=64)


@torch.random.fork_rng(devices=[])
def make_gpt2(folder, **changes):
    """4 layers of 4 heads, 32 channels and a context of 64. `changes` go to GPT2Config."""
    torch.manual_seed(0)
    tokenizer = gpt2_tokenizer()
    tokenizer.save_pretrained(folder)
    end = tokenizer.eos_token_id
    config = dict(n_layer=4, n_head=4, n_embd=32, n_positions=64, vocab_size=len(tokenizer))
    # Weights as small as the default's would only repeat the prompt's last token.
    config |= dict(bos_token_id=end, eos_token_id=end, initializer_range=0.3)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**config | changes))
    stirred(model).save_pretrained(folder)
    return Path(folder)


def make_t5_tokenizer(folder):
    """64 pieces and 100 extra ids, in the files that published models have."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS[:-1]),
        model_writer=model,
        vocab_size=64,
        **dict(pad_id=0, eos_id=1, unk_id=2, bos_id=-1, num_threads=1, minloglevel=2),
    )
    file = Path(folder) / "spiece.model"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(model.getvalue())
    config = dict(tokenizer_class="T5Tokenizer", extra_ids=100, legacy=True)
    file.with_name("tokenizer_config.json").write_text(json.dumps(config))
    return transformers.T5Tokenizer.from_pretrained(folder)


def t5_encoder(**changes):
    config = dict(d_model=32, d_kv=4, num_heads=4, d_ff=48, num_layers=2)
    config |= dict(feed_forward_proj="gated-gelu")
    return stirred(transformers.T5EncoderModel(transformers.T5Config(**config | changes)))


@torch.random.fork_rng(devices=[])
def make_ltx(folder, **transformer_changes):
    """LTX-Video 0.9 with 4 layers of 4 heads of 16 and 16 latent channels. T5 is in shards."""
    torch.manual_seed(0)
    folder = Path(folder)
    tokenizer = make_t5_tokenizer(folder / "tokenizer")
    encoder = t5_encoder(vocab_size=len(tokenizer))

    config = dict(in_channels=16, out_channels=16, caption_channels=32, num_layers=4)
    config |= dict(num_attention_heads=4, attention_head_dim=16, cross_attention_dim=64)
    transformer = stirred(diffusers.LTXVideoTransformer3DModel(**config | transformer_changes))

    widths = dict.fromkeys(["block_out_channels", "decoder_block_out_channels"], (8, 8, 16, 16))
    depths = dict(layers_per_block=(1,) * 5, decoder_layers_per_block=(2, 1, 1, 1, 2))
    vae = stirred(diffusers.AutoencoderKLLTXVideo(latent_channels=16, **widths, **depths))
    vae.latents_mean += 0.3 * torch.randn(16)
    vae.latents_std *= 0.5 + torch.rand(16)

    shifts = dict(use_dynamic_shifting=True, base_shift=0.95, max_shift=2.05, shift_terminal=0.1)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(**shifts, base_image_seq_len=1024)
    pipe = diffusers.LTXPipeline(scheduler, vae, encoder, tokenizer, transformer)
    pipe.save_pretrained(folder)
    shutil.rmtree(folder / "tokenizer")  # transformers 5 writes tokenizer.json alone.
    make_t5_tokenizer(folder / "tokenizer")
    (folder / "text_encoder/model.safetensors").unlink()
    encoder.save_pretrained(folder / "text_encoder", max_shard_size="40KB")
    return folder
