"""A tiny GPT-2, served, against transformers."""

import json
import shutil
import unittest
from concurrent.futures import ThreadPoolExecutor

from live import Interrupted, Live, interrupt  # isort: skip

import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_transformers import CORPUS, END, make_gpt2

CONTEXT = 1024
DRAWS = [
    dict(temperature=0),
    dict(temperature=1),
    dict(temperature=0.7, top_k=5),
    dict(temperature=1.5, top_p=0.8),
    dict(temperature=2, top_k=50, top_p=0.5),
]


class Text(Live):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        make_gpt2(cls.folder, n_positions=CONTEXT)
        cls.model = transformers.GPT2LMHeadModel.from_pretrained(cls.folder)
        cls.tokenizer = transformers.AutoTokenizer.from_pretrained(cls.folder)

    def reference(self, prompt, max_new_tokens, temperature, top_k=0, top_p=1.0, seed=0):
        ids = self.tokenizer(prompt or END, return_tensors="pt")
        draw = dict(do_sample=True, temperature=float(temperature), top_k=top_k, top_p=top_p)
        torch.manual_seed(seed)
        made = self.model.generate(
            **ids,
            **draw if temperature else {},
            max_new_tokens=max_new_tokens,
            pad_token_id=self.tokenizer.eos_token_id,
        )
        return made[0, ids.input_ids.shape[1] :].tolist()

    def test_each_of_many_clients_gets_the_text_of_transformers_in_every_layout(self):
        requests = [
            dict(prompt=prompt, max_new_tokens=6 + 3 * i, seed=i, **DRAWS[i % len(DRAWS)])
            for i, prompt in enumerate(["", "a", *CORPUS, f"the{END}fox", CORPUS[0]])
        ]
        expected = [self.reference(**request) for request in requests]
        self.assertGreater(len({token for tokens in expected for token in tokens}), 30)
        for layout in ["replica=1", "pipeline=4", "cfg=2,tensor=2", "cfg=2 --shard-weights"]:
            with self.subTest(layout), self.served(f"--parallel {layout}") as (server, client):
                with ThreadPoolExecutor(len(requests)) as pool:
                    got = list(pool.map(lambda request: client.complete(**request), requests))
                self.assertEqual([each.tokens for each in got], expected)
                texts = self.tokenizer.batch_decode(expected, skip_special_tokens=True)
                self.assertEqual([each.text for each in got], texts)
                tokens = sum(map(len, expected))
                self.assertEqual(server.series("tessera_generated_tokens_total"), [tokens])
                if layout != "pipeline=4":  # Which needs more texts than these to batch them.
                    self.assertLess(server.series("tessera_batch_size_images_count")[0], tokens)

    def test_endings_and_refusals(self):
        with self.served("--parallel pipeline=2") as (server, client):
            request = dict(prompt="A red fox", max_new_tokens=CONTEXT - 100, temperature=5, seed=1)
            ended = client.complete(**request)
            self.assertEqual(ended.ending, "end_token")
            self.assertEqual(ended.tokens, self.reference(**request))

            stop = ended.text[20:24]
            stopped = client.complete(**request, stop_strings=["never", stop])
            self.assertEqual(stopped.ending, "stop_string")
            self.assertEqual(stopped.text, ended.text[: ended.text.index(stop)])

            last = client.complete(END * (CONTEXT - 1), max_new_tokens=9, temperature=0)
            self.assertEqual(last.tokens, self.reference(END * (CONTEXT - 1), 1, 0))
            self.assertIn("room for only 1 of the 9 tokens", last.warnings[0])
            self.expect_refusal("1024 tokens: must be at most 1023", client.complete, END * CONTEXT)
            self.expect_refusal("this model makes text", client.generate, "a fox")
            self.assertEqual(server.series("tessera_group_restarts_total"), [0])

    def test_cancelling_and_a_killed_worker(self):
        long = dict(prompt="The quick brown", max_new_tokens=1000, temperature=0)
        with self.served("--parallel pipeline=2") as (server, client):
            with self.assertRaises(Interrupted):
                client.complete(**long, on_text=interrupt)
            self.expect_cancelled(server)
            self.assertLess(server.series("tessera_generated_tokens_total")[0], 1000)

            undisturbed = client.complete(**long)
            self.assertEqual(undisturbed.ending, "length")
            replayed = client.complete(**long, on_text=self.killer(server, at_call=5))
            self.assertEqual(server.series("tessera_group_restarts_total"), [1])
            self.assertEqual(replayed.tokens, undisturbed.tokens)
            self.assertEqual(replayed.text, undisturbed.text)

    def changed(self, name, **config):
        folder = shutil.copytree(self.folder, self.scratch / name)
        saved = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(saved | config))
        return folder

    def test_reads_the_keys_of_the_published_files(self):
        file = self.changed("bare") / "model.safetensors"
        weights = {k.removeprefix("transformer."): v for k, v in load_file(file).items()}
        save_file(weights | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}, file)
        request = dict(prompt="Snow", max_new_tokens=8, temperature=0)
        with self.served(folder=file.parent) as (_, client):
            self.assertEqual(client.complete(**request).tokens, self.reference(**request))

    def test_refuses_by_name_what_it_cannot_run(self):
        for key, value in [("model_type", "llama"), ("tie_word_embeddings", False)]:
            refused = self.tool("tessera-worker --check", self.changed(key, **{key: value}))
            self.assertRegex(refused.stderr, f"{key}.*not implemented")
        self.assertIn("use tensor=2", self.tool("tessera bench --verify --parallel patch=2").stderr)
        refused = self.tool("tessera bench --rank-alone --parallel sequence=2,tensor=2")
        self.assertIn("use tensor=4", refused.stderr)

    def test_one_rank_of_a_pipeline_holds_the_embedding(self):
        report = self.verify("--parallel pipeline=3 --steps 3")
        self.assertLess(report["largest_difference"], 1e-5)
        held = sum(rank["weight_bytes"] for rank in report["ranks"])
        self.assertEqual(held, 4 * self.model.num_parameters())


if __name__ == "__main__":
    unittest.main()
