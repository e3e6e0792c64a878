"""Compares a served GPT-2 with transformers on a CPU: greedy tokens in each layout, then speed.

    ./run fetch openai-community/gpt2
    python tools/bench/compare_gpt2.py [--model openai-community/gpt2] [--threads 2]

Needs tools/setup/requirements/reference.txt and a build.
"""

import argparse
import json
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import transformers
from local_server import Server, serve

LAYOUTS = ["replica=1", "pipeline=4", "tensor=2"]
COMPARED_TOKENS = 32
TIMED_TOKENS = 128
PROMPTS = [
    "The lighthouse keeper opened the door and",
    "In 1969, two astronauts",
    "To bake bread at home, first",
    "def fibonacci(n):\n    ",
    "Dear committee,\n\nI am writing to",
    "The difference between weather and climate is",
    "1, 1, 2, 3, 5, 8,",
    "Il était une fois, dans un café près de la Seine,",
    "東京の天気は",
    "My cat 🐈 likes to",
    "Q: How far away is the Moon?\nA:",
    "The committee's report, which ran to some four hundred pages, concluded that",
    "   Three spaces, then",
    "SELECT name FROM",
    "A",
    "Shares fell sharply on Tuesday after",
    "She whispered, \"Don't",
    "The end.<|endoftext|>Chapter one",
    "Rivers carry sand to the sea. " * 40,
    "Once upon a time",
]


class Reference:
    def __init__(self, name: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.GPT2LMHeadModel.from_pretrained(name, dtype=torch.float32)

    def continue_greedily(self, prompts: list[str], tokens: int) -> list[list[int]]:
        """The prompts must be of one length."""
        ids = self.tokenizer(prompts, return_tensors="pt")
        end = self.tokenizer.eos_token_id
        made = self.model.generate(**ids, max_new_tokens=tokens, do_sample=False, pad_token_id=end)
        return list(made[:, ids.input_ids.shape[1] :].tolist())

    def tokens_per_second(self, batch: int) -> float:
        rates = []
        for _ in range(4):
            start = time.perf_counter()
            made = self.continue_greedily(PROMPTS[-1:] * batch, TIMED_TOKENS)
            rates.append(sum(map(len, made)) / (time.perf_counter() - start))
        return statistics.median(rates[1:])


def served_tokens(server: Server, prompt: str) -> list[int]:
    flags = f"complete --json --temperature 0 --max-tokens {COMPARED_TOKENS}"
    reply = subprocess.check_output(server.command(flags, "--prompt", prompt))
    return list(json.loads(reply)["tokens"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", choices=["tokens", "speed"])
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    reference = Reference(arguments.model)
    flags = f"--model '{arguments.model}' --device cpu --max-batch 8"

    if arguments.only != "speed":
        expected = [reference.continue_greedily([each], COMPARED_TOKENS)[0] for each in PROMPTS]
        for layout in LAYOUTS:
            with serve(f"{flags} --parallel {layout}") as server, ThreadPoolExecutor(20) as pool:
                got = pool.map(partial(served_tokens, server), PROMPTS)
                equal = sum(ours == theirs for ours, theirs in zip(got, expected, strict=True))
            print(f"{layout}: {equal} of {len(PROMPTS)} continuations equal transformers'")

    if arguments.only != "tokens":
        request = f"--prompt '{PROMPTS[-1]}' --temperature 0 --max-tokens {TIMED_TOKENS}"
        with serve(f"{flags} --threads {arguments.threads}") as server:
            for batch in (1, 8):
                report = server.bench(f"{request} --clients {batch} --requests {3 * batch}")
                ours, theirs = report["tokens_per_second"], reference.tokens_per_second(batch)
                print(f"{batch} at once: {ours:.1f} tokens a second; transformers {theirs:.1f}")


if __name__ == "__main__":
    main()
