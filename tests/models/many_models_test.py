"""One server with several models, against a server for each.

python tests/support/launch.py tests/models/many_models_test.py [TEST]
"""

import copy
import itertools
import os
import random
import shutil
import signal
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "fixtures"))

from live import Live  # isort: skip

import numpy as np
import tessera_diffusion as tessera
import tiny_models
from local_server import psnr
from make_single_files import original_layout
from patch_models_test import photo
from safetensors.torch import save_file
from tessera_diffusion import proto
from tiny_patch_models import flux
from tiny_transformers import make_gpt2
from watching import OTHER_IMAGE_DB, PATIENCE, SAME_IMAGE_DB, eventually, resident_bytes, total

# The first two are fine-tunes of SDXL with the same text encoders and VAE.
MODELS = ["base", "tuned", "flux"]
ONE_AT_A_TIME = "--weight-memory 0.000001"
KINDS = [
    dict(width=32, height=32, num_inference_steps=1),
    dict(width=64, height=32, num_inference_steps=2, guidance_scale=1),
    dict(width=32, height=48, num_inference_steps=3, priority="high"),
    dict(width=64, height=64, num_inference_steps=2, priority="low"),
    dict(image=photo(32, 32), strength=0.7, num_inference_steps=3),
]
REQUESTS = [kind | dict(prompt="red hills", seed=i) for i, kind in enumerate(KINDS * 3)]


class ManyModels(Live):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        base = tiny_models.sdxl()
        tuned = copy.copy(base)
        tuned.unet = tiny_models.sdxl().unet
        cls.pipes = dict(base=base, tuned=tuned, flux=flux())
        cls.expected, cls.weight_bytes = {}, {}
        for name, pipe in cls.pipes.items():
            pipe.save_pretrained(cls.scratch / name)
            with cls().served(folder=cls.scratch / name) as (server, client):
                cls.expected[name] = [client.generate(**each).images[0] for each in REQUESTS]
                cls.weight_bytes[name] = total(server, "tessera_worker_weight_bytes")

    def with_models(self, flags="", names=MODELS):
        first, *others = [f"{name}={self.scratch / name}" for name in names]
        return self.served(" ".join([*(f"--model {other}" for other in others), flags]), first)

    def expect_right(self, client, name, index=0, like=None):
        got = client.generate(**REQUESTS[index], model=name, timeout=PATIENCE)
        self.assertEqual(got.model, name)
        self.assertGreater(psnr(got.images[0], self.expected[like or name][index]), SAME_IMAGE_DB)

    def expect_all_right(self, client):
        cases = list(itertools.product(MODELS, range(len(KINDS))))
        with ThreadPoolExecutor(len(cases)) as pool:
            list(pool.map(lambda case: self.expect_right(client, *case), cases))

    def expect_damaged(self, client, name):
        with self.assertRaises(tessera.TesseraError) as raised:
            client.generate(**REQUESTS[0], model=name, timeout=PATIENCE)
        self.assertEqual(raised.exception.code, "FAILED_PRECONDITION", raised.exception)
        self.assertEqual(self.states(client)[name], proto.MODEL_STATE_FAILED)

    def states(self, client):
        return {model.name: model.state for model in client.list_models().models}

    def test_a_wrong_model_or_seed_would_show(self):
        images = [image for name in MODELS for image in self.expected[name]]
        self.assertGreater(min(np.asarray(image).std() for image in images), 10)
        for one, other in itertools.combinations(images, 2):
            self.assertTrue(one.size != other.size or psnr(one, other) < OTHER_IMAGE_DB)

    def test_each_name_gets_what_a_server_of_that_model_makes(self):
        words = dict(prompt="A red fox", max_new_tokens=12, seed=1)
        with self.served(folder=make_gpt2(self.scratch / "text")) as (_, client):
            text = client.complete(**words).tokens
        with self.with_models(names=[*MODELS, "text"]) as (server, client):
            self.assertEqual(list(self.states(client)), ["base", "flux", "text", "tuned"])
            self.assertEqual(client.generate(**REQUESTS[0]).model, "base")
            held = total(server, "tessera_worker_weight_bytes")
            self.expect_right(client, "tuned")  # In the same buffers, with the same encoders.
            self.assertEqual(total(server, "tessera_worker_weight_bytes"), held)
            with ThreadPoolExecutor(1) as pool:
                written = pool.submit(client.complete, **words, model="text")
                self.expect_all_right(client)
                self.assertEqual(written.result().tokens, text)
            for name in ("tuned", "flux", "text"):
                self.assertEqual(total(server, "tessera_model_loads_total", model=name), 1)
            known = "base.*flux.*text.*tuned"
            self.expect_refusal(f"tuner.*{known}", client.generate, "x", model="tuner")
            self.expect_refusal(known, client.model_info, "../base")
            self.expect_refusal("text", client.generate, "x", model="text")

    def test_fixed_layouts(self):
        for flags in ("--parallel pipeline=2", f"--parallel tensor=2 {ONE_AT_A_TIME}"):
            with self.subTest(flags), self.with_models(flags) as (server, client):
                self.expect_all_right(client)
                self.assertEqual(total(server, "tessera_group_restarts_total"), 0)

    def single_file(self, name):
        """Its bytes. The family's base repository, which has its configuration, is cached."""
        repository = self.scratch / "hub" / "models--stabilityai--stable-diffusion-xl-base-1.0"
        if not repository.exists():
            shutil.copytree(self.scratch / "base", repository / "snapshots" / "abc")
            (repository / "refs").mkdir()
            (repository / "refs" / "main").write_text("abc")
        self.enterContext(mock.patch.dict(os.environ, HF_HUB_CACHE=str(repository.parent)))
        tensors = original_layout(self.pipes[name])
        save_file({key: each.contiguous() for key, each in tensors.items()}, self.scratch / "file")
        return (self.scratch / "file").read_bytes()

    def test_a_folder_that_changes(self):
        base, tuned = self.single_file("base"), self.single_file("tuned")
        folder = self.scratch / "checkpoints"
        folder.mkdir()
        file = folder / "mine.safetensors"
        with self.with_models(f"--model-dir {folder}", ["base"]) as (server, client):
            self.expect_refusal("mine.*base", client.generate, "x", model="mine")
            shutil.copytree(self.scratch / "flux", folder / "flux")
            self.expect_right(client, "flux")

            with file.open("wb", buffering=0) as copying:
                copying.write(tuned[: len(tuned) // 2])
                self.expect_damaged(client, "mine")
                copying.write(tuned[len(tuned) // 2 :])
            self.expect_right(client, "mine", like="tuned")

            (folder / "new.part").write_bytes(base)
            (folder / "new.part").replace(file)
            self.expect_right(client, "mine", like="base")
            file.write_bytes(tuned)  # In place, as cp does.
            self.expect_right(client, "mine", like="tuned")

            file.unlink()
            self.expect_refusal("mine.*base.*flux", client.generate, "x", model="mine")
            self.assertEqual(list(self.states(client)), ["base", "flux"])
            self.expect_right(client, "base")
            self.assertEqual(total(server, "tessera_group_restarts_total"), 0)

    def test_a_damaged_model_fails_only_its_own_requests(self):
        weights = "unet/diffusion_pytorch_model.safetensors"
        for name in ("cut", "mixed"):
            shutil.copytree(self.scratch / "tuned", self.scratch / name)
        os.truncate(self.scratch / "cut" / weights, 100_000)
        tiny_models.unet().save_pretrained(self.scratch / "other")
        shutil.copy(
            next((self.scratch / "other").glob("*.safe*")), self.scratch / "mixed" / weights
        )
        names = [*MODELS, "cut", "mixed"]
        with self.with_models("--parallel cfg=2 --elastic", names) as (server, client):
            with ThreadPoolExecutor(1) as pool:
                others = pool.submit(self.expect_all_right, client)
                self.expect_damaged(client, "cut")
                self.expect_damaged(client, "mixed")
                others.result()
            self.assertEqual(total(server, "tessera_model_loads_total", result="ok"), 2)
            self.assertEqual(total(server, "tessera_group_restarts_total"), 0)

    def test_a_cache_with_room_for_one_more_model_reads_the_others_again(self):
        room = 2.4 * self.weight_bytes["base"]
        with self.with_models(f"--model-cache {room / 1e9} {ONE_AT_A_TIME}") as (server, client):
            for name in MODELS * 3:
                self.expect_right(client, name)
                self.assertLessEqual(total(server, "tessera_model_cache_bytes"), room)
                states = self.states(client)
                self.assertEqual(states.pop(name), proto.MODEL_STATE_ON_DEVICE)
                self.assertNotIn(proto.MODEL_STATE_ON_DEVICE, states.values())
            self.assertGreaterEqual(total(server, "tessera_model_loads_total", model="flux"), 3)
            self.expect_all_right(client)

    def test_memory_is_flat_over_200_swaps(self):
        def swap(times):
            before = total(server, "tessera_model_swaps_total")
            for name in itertools.islice(itertools.cycle(["tuned", "flux", "base"]), times):
                self.expect_right(client, name)
            self.assertEqual(total(server, "tessera_model_swaps_total") - before, times)
            (worker,) = server.workers()
            allocated = total(server, "tessera_worker_allocated_bytes")
            return np.array([allocated, resident_bytes(worker), resident_bytes(server.pid)], int)

        with self.with_models(ONE_AT_A_TIME) as (server, client):
            before = swap(30)
            after = swap(201)
        print(f"bytes allocated, in the worker and in the server: {before}, and then {after}")
        # On a CPU the first is the whole heap, with every small thing that is in flight.
        np.testing.assert_array_less(
            after - before, self.weight_bytes["base"] * np.array([0.05, 1, 1])
        )

    def test_500_requests_under_25_kills_and_freezes(self):
        requests, faults = 500, 25
        choices = random.Random(0)
        cases = list(itertools.product(MODELS, range(len(REQUESTS))))
        cases = itertools.cycle(choices.sample(cases, len(cases)))
        flags = f"--parallel cfg=2 --elastic --worker-timeout 2 {ONE_AT_A_TIME}"
        with self.with_models(flags) as (server, client), ThreadPoolExecutor(12) as pool:
            asked, cut_short = [], 0
            for fault in range(faults):
                # A fourth fault may be the second in which a request runs alone, and get it blamed.
                wait(asked[: max(0, fault - 2) * requests // faults])
                latest = itertools.islice(cases, requests // faults)
                latest = [pool.submit(self.expect_right, client, *case) for case in latest]
                asked += latest
                list(itertools.islice(as_completed(latest), choices.randint(1, 10)))
                cut_short += self.break_a_worker(server, choices, freezes=fault % 3 == 2)
            self.assertEqual([each.exception() for each in asked if each.exception()], [])
            self.assertEqual(total(server, "tessera_requests_total", outcome="ok"), requests)
            restarts = total(server, "tessera_group_restarts_total")
            moves = total(server, "tessera_job_moves_total")
            swaps = total(server, "tessera_model_swaps_total")
        print(f"{restarts=:.0f} {cut_short=:.0f} {moves=:.0f} {swaps=:.0f}")
        self.assertGreaterEqual(restarts, faults)
        self.assertGreater(cut_short, faults)

    def break_a_worker(self, server, choices, freezes):
        """Returns how many images were running, once the server has noticed."""
        eventually(lambda: total(server, "tessera_groups", state="up") == 1, "a group that serves")
        victim = choices.choice(server.workers())
        before = total(server, "tessera_group_restarts_total")
        running = total(server, "tessera_running_images")
        os.kill(victim, signal.SIGSTOP if freezes else signal.SIGKILL)
        eventually(lambda: total(server, "tessera_group_restarts_total") > before, "a restart")
        return running


if __name__ == "__main__":
    unittest.main()
