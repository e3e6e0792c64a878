"""Whole runs of tessera-train: layouts, launchers, kills and refusals.

python tests/training/runs_test.py [TEST]
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.request
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools" / "bench"))

import numpy as np
from local_training import command, train
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
UNET = "unet/diffusion_pytorch_model.safetensors"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def children_of(process):
    return list(
        map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split())
    )


def scraper_of(run):
    url = re.search(r"http://\S+", run.stderr.readline())[0]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        with opener.open(url) as reply:
            return dict(re.findall(r"^tessera_train_(\S+) (\S+)", reply.read().decode(), re.M))

    return scrape


class Run(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.scratch)

    def start(self, flags, **options):
        process = subprocess.Popen(
            command(flags), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def assert_refused(self, flags, message):
        with self.assertRaisesRegex(RuntimeError, message) as caught:
            train(flags)
        self.assertEqual(str(caught.exception).count("tessera-train: "), 1)

    def assert_same_training(self, actual, expected, file, expected_file, but_weights=()):
        np.testing.assert_allclose(actual["losses"], expected["losses"], rtol=1e-4)
        ours, theirs = load_file(file), load_file(expected_file)
        self.assertEqual(ours.keys(), theirs.keys())
        keys = sorted(ours.keys() - {f"weights/{name}" for name in but_weights})
        for part in ("weights/", "first_moment/", "second_moment/"):
            a, b = (
                np.concatenate([t[key].ravel() for key in keys if key.startswith(part)])
                for t in (ours, theirs)
            )
            self.assertLess(np.linalg.norm(a - b) / np.linalg.norm(b), 1e-4, part)


class Images(Run):
    FLAGS = "--device cpu --threads 1 --data data --size 32x32,48x24 --batch 3"
    LORA = f"{FLAGS} --lora-rank 2 --learning-rate 1e-3"

    def setUp(self):
        super().setUp()
        Path("data").mkdir()
        demo = Image.open(ROOT / "docs/images/demo.png").convert("RGB")
        for n, size in enumerate([(40, 40), (64, 30), (33, 35), (90, 50), (32, 32)]):
            demo.rotate(20 * n).resize(size).save(f"data/{n}.png")
            Path(f"data/{n}.txt").write_text(["red hills", "blue sea"][n % 2])

    def test_two_sharded_workers_match_one(self):
        flags = f"{self.FLAGS} --steps 10 --learning-rate 1e-4 --max-gradient-norm 0.5"
        one = train(f"{flags} --checkpoint one.ckpt --out one")
        two = train(
            f"{flags} --checkpoint two.ckpt --out two/ --parallel replica=2 --shard-optimizer"
        )
        self.assert_same_training(two, one, "two.ckpt", "one.ckpt")
        self.assertLess(two["ranks"][0]["peak_bytes"], 0.7 * one["ranks"][0]["peak_bytes"])
        base = ROOT / "models/postcard"
        for folder in map(Path, ("one", "two")):
            files = {file.relative_to(folder) for file in folder.rglob("*")}
            self.assertEqual(files, {file.relative_to(base) for file in base.rglob("*")})
        self.assertEqual(load_file(f"two/{UNET}").keys(), load_file(base / UNET).keys())

    def test_torchrun_and_slurm_start_the_same_run(self):
        flags = f"{self.LORA} --steps 2"
        one = train(f"{flags} --out one.safetensors")
        torchrun = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2", "--no-python"]
        # With a file for its store, torchrun itself listens nowhere.
        torchrun += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-endpoint=store"]
        launched = subprocess.check_output(
            [*torchrun, "--local-addr=127.0.0.1", *command(f"{flags} --out torchrun.safetensors")],
            env=dict(os.environ, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1"),
            stderr=subprocess.DEVNULL,
        )
        np.testing.assert_allclose(json.loads(launched)["losses"], one["losses"], rtol=1e-5)
        job = dict(os.environ, SLURM_JOB_ID="7", SLURM_STEP_ID="0", SLURM_STEP_NUM_TASKS="2")
        tasks = [
            self.start(f"{flags} --out slurm.safetensors", env=dict(job, SLURM_PROCID=rank))
            for rank in "10"
        ]
        self.assertEqual([task.wait() for task in tasks], [0, 0])
        self.assertEqual(*(Path(f"{n}.safetensors").read_bytes() for n in ("slurm", "torchrun")))
        self.assertEqual(list(Path().glob(".*")), [])

    def test_two_jobs_of_one_address_stay_apart_and_ranks_must_agree(self):
        job = dict(os.environ, WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")

        def start(rank, flags):
            place = dict(job, RANK=rank, LOCAL_RANK=rank)
            return self.start(f"{self.LORA} --steps 1 {flags}.safetensors", env=place)

        order = [("0", "--out a"), ("1", "--seed 1 --out b"), ("0", "--seed 1 --out b")]
        ranks = [start(*each) for each in [*order, ("1", "--out a")]]
        self.assertEqual([rank.wait(120) for rank in ranks], [0] * 4)
        self.assertNotEqual(*(Path(f"{n}.safetensors").read_bytes() for n in "ab"))

        ranks = [start(rank, f"--seed {rank} --out c") for rank in "01"]
        self.assertEqual([rank.wait(120) for rank in ranks], [1, 1])
        self.assertIn("the ranks differ", ranks[0].stderr.read())

    def test_a_killed_run_resumes_to_the_same_bytes(self):
        flags = f"{self.LORA} --steps 8 --compress-activations 4 --caption-dropout 0.3"
        flags += " --decay cosine --parallel replica=2 --shard-optimizer"
        whole = train(f"{flags} --out whole.safetensors")
        flags += " --out resumed.safetensors --checkpoint run.ckpt --checkpoint-every 1"
        killed = self.start(flags)
        wait_until(Path("run.ckpt").exists)
        ranks = children_of(killed)
        killed.kill()
        wait_until(lambda: not any(map(is_running, ranks)))
        self.assertLess(len(load_file("run.ckpt")["losses"]), 8)
        self.assertEqual(train(flags)["losses"], whole["losses"])
        self.assertEqual(*(Path(f"{n}.safetensors").read_bytes() for n in ("whole", "resumed")))

    def test_a_signal_saves_the_latest_step(self):
        flags = f"{self.LORA} --out a.safetensors --overwrite --checkpoint run.ckpt"
        train(f"{flags} --steps 1")
        endless = "--steps 5000 --checkpoint-every 5000 --http 127.0.0.1:0"
        steps = 1
        for layout, number in (("replica=1", signal.SIGINT), ("replica=2", signal.SIGTERM)):
            run = self.start(f"{flags} {endless} --parallel {layout}")
            scrape = scraper_of(run)
            wait_until(lambda: float(scrape().get("steps_total", 0)) > steps)  # noqa: B023
            run.send_signal(number)
            self.assertEqual(run.wait(120), 1)
            before, steps = steps, len(load_file("run.ckpt")["losses"])
            self.assertGreater(steps, before)
            self.assertIn(f"stopped after step {steps};", run.stderr.read())

    def test_metrics_and_the_end_of_a_run_whose_rank_dies(self):
        flags = "--steps 5000 --parallel replica=2 --http 127.0.0.1:0 --out a.safetensors"
        run = self.start(f"{self.LORA} {flags}")
        scrape = scraper_of(run)
        wait_until(lambda: float(scrape().get("steps_total", 0)) > 0)
        series = scrape()
        for name in ("step_seconds", "step_flops", "peak_bytes", "saved_activation_bytes"):
            self.assertGreater(float(series[name + '{rank="1"}']), 0)
        self.assertGreater(float(series["loss"]), 0)

        ranks = children_of(run)
        links = [fd for rank in ranks for fd in Path(f"/proc/{rank}/fd").iterdir()]
        sockets = set()
        for link in links:
            with contextlib.suppress(FileNotFoundError):  # Closed since it was listed.
                sockets.add(os.readlink(link).removeprefix("socket:"))
        tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
        rows = [row for row in map(str.split, tables.splitlines()) if f"[{row[9]}]" in sockets]
        self.assertEqual({row[1].partition(":")[0] for row in rows}, {"0100007F"})  # 127.0.0.1.

        os.kill(ranks[1], signal.SIGKILL)
        self.assertEqual(run.wait(), 1)
        self.assertIn("rank 1 was killed by signal 9", run.stderr.read())
        self.assertFalse(is_running(ranks[0]))
        self.assertFalse(Path("a.safetensors").exists())

    def test_half_precision_follows_fp32(self):
        flags = f"{self.LORA} --steps 3 --batch 1 --out a.safetensors".replace("--batch 3", "")
        exact, moved = train(flags), load_file("a.safetensors")
        for dtype in ("bf16", "fp16"):
            half = train(f"{flags} --dtype {dtype} --overwrite")
            np.testing.assert_allclose(half["losses"], exact["losses"], rtol=0.05)
            a, b = (
                np.concatenate([t[key].ravel() for key in sorted(t) if "lora_B" in key])
                for t in (load_file("a.safetensors"), moved)
            )
            self.assertGreater(a @ b / (b @ b), 0.8)

    def test_a_run_that_diverges_writes_nothing(self):
        shutil.copytree(ROOT / "models/postcard", "broken")
        weights = load_file(f"broken/{UNET}")
        weights["conv_out.bias"][0] = np.inf
        save_file(weights, f"broken/{UNET}")
        flags = (
            f"{self.FLAGS} --model broken --out tuned --checkpoint run.ckpt --checkpoint-every 1"
        )
        self.assert_refused(flags, "step 1: the loss is not finite")
        self.assertEqual(sorted(os.listdir()), ["broken", "data"])

    def test_nothing_of_the_users_is_overwritten(self):
        shutil.copytree(ROOT / "models/postcard", "base")
        lora = f"{self.LORA} --model base --steps 1"
        self.assert_refused(f"{self.FLAGS} --model base --out base/", "never overwritten")
        self.assert_refused(
            f"{lora} --out base/{UNET} --overwrite", "no LoRA that tessera-train wrote"
        )
        self.assert_refused(f"{self.FLAGS} --out a.safetensors", "without --lora-rank")
        self.assert_refused(f"{self.FLAGS} --out new --checkpoint new/a", "outside --out")
        self.assert_refused(f"{self.FLAGS} --out data/0.txt/new", r"^\S+ data/0.txt/new: ")
        lora += " --out a.safetensors"
        self.assert_refused(f"{lora} --checkpoint base/{UNET}", "is no checkpoint")
        original = (ROOT / "models/postcard" / UNET).read_bytes()
        self.assertEqual(Path(f"base/{UNET}").read_bytes(), original)

    def test_a_fine_tune_of_the_fp16_variant_has_plain_names(self):
        base = shutil.copytree(ROOT / "models/postcard", Path("base"))
        names = sorted(file.relative_to(base) for file in base.rglob("*.safetensors"))
        for name in names:
            (base / name).rename(base / name.with_suffix(".fp16.safetensors"))
        train(f"{self.FLAGS} --model base --steps 1 --out tuned")
        written = Path("tuned").rglob("*.safetensors")
        self.assertEqual(sorted(file.relative_to("tuned") for file in written), names)

    def test_a_checkpoint_is_only_for_its_own_run(self):
        flags = f"{self.LORA} --steps 1 --out a.safetensors --overwrite --checkpoint run.ckpt"
        train(flags)
        self.assert_refused(f"{flags} --seed 1", "is of a run with --seed 0")
        self.assert_refused(f"{flags} --caption-dropout 0.5", "with --caption-dropout 0")
        self.assert_refused(f"{flags} --random-weights", "with --random-weights false")
        Path("data/0.txt").write_text("green hills")
        self.assert_refused(flags, "another --data")
        with safe_open("run.ckpt", "np") as file:
            metadata = file.metadata() | {"tessera_checkpoint": "3"}
        save_file(load_file("run.ckpt"), "run.ckpt", metadata)
        self.assert_refused(flags, "has format 3")

    def test_a_bad_image_is_named_once_before_any_step(self):
        Path("data/3.png").write_text("<html>")
        self.assert_refused(f"{self.FLAGS} --parallel replica=2 --out tuned", r"^\S+ data/3.png: ")


class Text(Run):
    FLAGS = "--device cpu --threads 1 --width 16 --depth 4 --heads 2 --sequence 12 --data text.txt"

    def setUp(self):
        super().setUp()
        shutil.copy(ROOT / "README.md", "text.txt")

    def test_pipelines_match_one_worker(self):
        flags = f"{self.FLAGS} --batch 13 --learning-rate 1e-3 --max-gradient-norm 0.5"
        one = train(f"{flags} --steps 10 --checkpoint one.ckpt --out one")
        saved = {}
        for schedule in ("gpipe", "1f1b"):
            layout = f"--parallel pipeline=4 --micro-batches 6 --schedule {schedule}"
            run = train(
                f"{flags} {layout} --steps 10 --checkpoint {schedule}.ckpt --out {schedule}"
            )
            self.assert_same_training(run, one, f"{schedule}.ckpt", "one.ckpt")
            saved[schedule] = run["ranks"][3]["saved_activation_bytes"]
        self.assertLess(saved["1f1b"], saved["gpipe"] / 3)

        # Both ways at once, and then from its checkpoint on other workers.
        flags += " --checkpoint mixed.ckpt"
        train(f"{flags} --steps 6 --parallel replica=2,pipeline=2 --shard-optimizer --out half")
        mixed = train(f"{flags} --steps 10 --parallel replica=2 --recompute --out mixed")
        self.assert_same_training(mixed, one, "mixed.ckpt", "one.ckpt")

    def test_any_width_has_a_default_number_of_heads(self):
        train("--device cpu --width 200 --depth 1 --sequence 4 --data text.txt --steps 1 --out new")
        self.assertEqual(json.loads(Path("new/config.json").read_text())["n_head"], 2)

    def test_a_text_that_is_too_short_is_refused(self):
        Path("text.txt").write_text("a<|endoftext|>b")
        self.assert_refused(
            f"{self.FLAGS} --out new", "text.txt: has 3 tokens, and an example takes 13"
        )


if __name__ == "__main__":
    unittest.main()
