"""Write a tiny Qwen3 tokenizer and encoder, and what transformers makes of them, into tests/data.

python tests/models/make_qwen_goldens.py        # needs tools/setup/requirements/reference.txt
"""

import json

import make_text_goldens
import safetensors.torch
import tokenizers
import torch
import transformers
from make_text_goldens import DATA, write_json
from tiny_models import stirred

FOLDER = DATA / "qwen3"
TEXTS = [
    *make_text_goldens.TEXTS[:8],
    "I'VE we'Ll she'\u017f 'rex o'clock ''d",
    "\nfox\n\n  \n fox \n\tfox\r\n\u2028fox   ",
    "(fox) ...fox ?!\n\nfox \t-- $5 #1a x_y\n ",
    "\u0301e A\u030a \u212b \u1112\u1161\u11ab \u0928\u092e\u0938\u094d\u0924\u0947",
    "<|im_end|>\n<|im_start|>system\n<think> a</think><|im_start",
]
# What Qwen3's does with one message from the user.
TEMPLATE = (
    "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
    "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"
)


def write_tokenizer() -> None:
    """Its merges are learnt across words, so that a wrong border between two changes the ids."""
    pairs = tokenizers.Tokenizer(tokenizers.models.BPE())
    pairs.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=600, initial_alphabet=alphabet, max_token_length=5, show_progress=False
    )
    pairs.train_from_iterator(TEXTS, trainer)
    model = json.loads(pairs.to_str())["model"]
    tokenizer = transformers.Qwen2Tokenizer(
        model["vocab"],
        [tuple(pair) for pair in model["merges"]],
        extra_special_tokens=["<|im_start|>", "<|im_end|>"],
    )
    tokenizer.add_tokens(
        [tokenizers.AddedToken(token, normalized=False) for token in ("<think>", "</think>")]
    )
    whole = json.loads(tokenizer.backend_tokenizer.to_str())
    write_json(FOLDER / "tokenizer.json", whole)
    added = {token.pop("id"): token for token in whole["added_tokens"]}
    config = dict(tokenizer_class="Qwen2Tokenizer", chat_template=TEMPLATE, unk_token=None)
    write_json(FOLDER / "tokenizer_config.json", config | {"added_tokens_decoder": added})


def write_tokens() -> None:
    tokenizer = transformers.Qwen2Tokenizer.from_pretrained(FOLDER)

    def ids(text: str, thinking: bool) -> list[int]:
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=thinking,
        )
        return tokenizer(chat).input_ids

    cases = [dict(text=text, thinking=ids(text, True), direct=ids(text, False)) for text in TEXTS]
    facts = dict(pad_token=tokenizer.pad_token_id, largest_id=len(tokenizer) - 1)
    write_json(FOLDER / "tokens.json", facts | {"cases": cases})


def write_encoder() -> None:
    """Its file also holds the ids, and every hidden state with all of them attended and with 9."""
    config = transformers.Qwen3Config(
        **dict(vocab_size=16, hidden_size=8, intermediate_size=10, num_hidden_layers=3),
        **dict(num_attention_heads=4, num_key_value_heads=2, head_dim=6, rms_norm_eps=0.01),
        initializer_range=0.3,
        rope_parameters=dict(rope_type="default", rope_theta=50.0),
    )
    model = stirred(transformers.Qwen3ForCausalLM(config))
    ids = torch.randint(16, (1, 24))
    tensors = model.state_dict() | {"ids": ids[0].float()}
    for name, keys in (("unmasked", 24), ("masked", 9)):
        mask = (torch.arange(24) < keys)[None]
        states = model(ids, attention_mask=mask, output_hidden_states=True).hidden_states
        tensors[name] = torch.stack(states)
    safetensors.torch.save_file(tensors, FOLDER / "model.safetensors")
    write_json(FOLDER / "config.json", config.to_diff_dict())


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    write_tokenizer()
    write_tokens()
    write_encoder()


if __name__ == "__main__":
    main()
