"""Write what transformers makes of tiny tokenizers and T5 encoders into tests/data/text.

python tests/models/make_text_goldens.py        # needs tools/setup/requirements/reference.txt

The tokenizers' folders there are its input. They have the files that published models have, which
transformers 4 wrote and transformers 5 only reads.
"""

import json
from pathlib import Path

import safetensors.torch
import tiny_transformers
import torch
import transformers

DATA = Path(__file__).resolve().parents[1] / "data" / "text"
TEXTS = [
    "",
    " ",
    "A red fox runs over the green hills at dawn.",
    "It's IT'S we'll  'll ''s they're'd x'",
    "  one,   by\tone \r\n\n\nThe\u00a0 \u3000lights\x85\x1c on  ",
    "12 sheep in2048 3½ ² ٣!?",
    "café cafe\u0301 ΟΔΟΣ 猫と海 🐈‍⬛ \x00\u00ad ﬁve",
    "the<|endoftext|> sky <|endoftext|><|endoftext|> <|endoftext",
    "a \u2003<left> b <right>\n c foxy fox<pad> <left><right>",
    "the <extra_id_0> fox<extra_id_1>\x85<extra_id_10> <extra_id_11> <unk>",
    "the</s> sky </s>",
    "the ＜/s＞",
]


def write_json(file, value):
    file.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def write_tokens():
    load_gpt2 = transformers.GPT2Tokenizer.from_pretrained
    tokenizers = {
        "gpt2": load_gpt2(DATA / "gpt2"),
        "gpt2_prefix_space": load_gpt2(DATA / "gpt2", add_prefix_space=True),
        "t5": transformers.T5Tokenizer.from_pretrained(DATA / "t5"),
    }
    cases = []
    for text in TEXTS:
        case = {"text": text} | {name: each.encode(text) for name, each in tokenizers.items()}
        case["t5_cut_to_8"] = tokenizers["t5"].encode(text, max_length=8, truncation=True)
        cases.append(json.dumps(case, separators=(",", ":")))
    (DATA / "tokens.json").write_text('{"cases": [\n' + ",\n".join(cases) + "\n]}\n")


def write_encoder(name, **changes):
    """Its file also holds the ids, and the outputs with all of them attended and with 9."""
    model = tiny_transformers.t5_encoder(vocab_size=16, d_model=8, num_heads=3, d_ff=10, **changes)
    ids = torch.randint(16, (1, 140))  # Further apart than the last bucket's start.
    tensors = {key: value for key, value in model.state_dict().items() if "embed_tokens" not in key}
    tensors |= {"ids": ids[0].float(), "unmasked": model(ids)[0]}
    tensors["masked"] = model(ids, attention_mask=(torch.arange(140) < 9)[None])[0]
    safetensors.torch.save_file(tensors, DATA / f"{name}.safetensors")
    write_json(DATA / f"{name}.json", model.config.to_diff_dict())


@torch.no_grad()
def main():
    torch.manual_seed(0)
    write_tokens()
    write_encoder("t5_gated")
    buckets = dict(relative_attention_num_buckets=14, relative_attention_max_distance=48)
    write_encoder("t5_relu", feed_forward_proj="relu", layer_norm_epsilon=0.01, **buckets)


if __name__ == "__main__":
    main()
