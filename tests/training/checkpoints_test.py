"""No stop, closed stream, full disk or stale file costs a run its work or changes its result.

python tests/training/checkpoints_test.py [TEST]
"""

import contextlib
import errno
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import unittest
from pathlib import Path

from runs_test import ROOT, Run, children_of, wait_until  # isort: skip

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))

import needs
import numpy as np
from local_training import command, train
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from trained_weights import assert_lora_is_as_stored, moved_by_noise

TEXT = "--device cpu --threads 1 --synthetic --width 16 --depth 1 --heads 1 --sequence 4"
ENDLESS = f"{TEXT} --steps 100000 --checkpoint-every 100000 --out new"
LORA = "--device cpu --threads 1 --size 16x16 --batch 1 --lora-rank 1 --out a.safetensors"


def steps_in(file):
    return len(load_file(file)["losses"])


def weights_of(folder):
    return Path(folder, "model.safetensors").read_bytes()


def await_a_step(run):
    """Only for a run's first step, which has a line of its own."""
    while "a step" not in (line := run.stderr.readline()):
        assert line


def await_resuming(run):
    """Returns the step that it resumes after, once it catches signals."""
    while not (found := re.search(r"resuming after step (\d+)", line := run.stderr.readline())):
        assert line
    wait_until(lambda: all(map(catches_signals, [run.pid, *children_of(run)])))
    return int(found[1])


def catches_signals(pid):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGXCPU - 1) & 1  # The last to be caught, but for SIGHUP.


class Stops(Run):
    def test_each_signal_saves_beside_out_and_the_same_command_resumes(self):
        steps = 0
        for numbers in ["SIGHUP"], ["SIGINT", "SIGINT"], ["SIGUSR1"]:
            run = self.start(ENDLESS)
            if steps:
                self.assertEqual(await_resuming(run), steps)
            else:
                await_a_step(run)
                self.assert_refused(ENDLESS, "new.checkpoint: .* another run is using it")
            for number in numbers:
                run.send_signal(signal.Signals[number])
            self.assertEqual(run.wait(120), 1)
            before, steps = steps, steps_in("new.checkpoint")
            self.assertGreater(steps, before)
            self.assertIn(f"stopped after step {steps};", run.stderr.read())
        self.assertEqual(os.listdir(), ["new.checkpoint"])

        saved = Path("new.checkpoint").read_bytes()
        self.assert_refused(f"{ENDLESS} --seed 1", "with --seed 0; .* another --out")
        self.assert_refused(f"{ENDLESS} --learning-rate 0.5", "with --learning-rate 0.0001; ")
        self.assertEqual(Path("new.checkpoint").read_bytes(), saved)

        flags = f"{TEXT} --steps {steps + 1}"
        train(f"{flags} --checkpoint new.checkpoint --out joined")
        train(f"{flags} --out whole")
        self.assertEqual(weights_of("joined"), weights_of("whole"))
        # Once it has been named, it is the user's to remove.
        self.assert_refused(f"{flags} --weight-decay 0 --out new", "has taken all")
        train(f"{flags} --out new")
        self.assertEqual(sorted(os.listdir()), ["joined", "new", "new.checkpoint", "whole"])

    def test_a_hangup_of_the_launcher_or_of_any_rank_saves(self):
        for pick in (lambda run: run.pid), (lambda run: children_of(run)[1]):
            run = self.start(f"{ENDLESS} --parallel replica=2")
            await_a_step(run)
            run.stderr.close()
            os.kill(pick(run), signal.SIGHUP)
            self.assertEqual(run.wait(120), 1)
            self.assertGreater(steps_in("new.checkpoint"), 0)
            os.remove("new.checkpoint")

    def test_nohup_goes_on_and_a_kill_leaves_the_last_periodic_save(self):
        flags = f"{TEXT} --steps 100000 --checkpoint-every 5 --out new"
        run = self.start(flags, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
        wait_until(Path("new.checkpoint").exists)
        run.send_signal(signal.SIGHUP)
        steps = steps_in("new.checkpoint")
        wait_until(lambda: run.poll() is not None or steps_in("new.checkpoint") > steps + 10)
        run.kill()
        self.assertEqual(run.wait(), -signal.SIGKILL)
        self.assertEqual(await_resuming(self.start(flags)) % 5, 0)


class Streams(Run):
    def pipe(self):
        reader, writer = os.pipe()
        return self.enterContext(open(reader, "rb")), self.enterContext(open(writer, "wb"))

    def test_closed_streams_cost_only_the_summary(self):
        flags = f"{TEXT} --steps 3 --checkpoint-every 1"
        reader, writer = self.pipe()
        reader.close()
        piped = subprocess.run(command(f"{flags} --out piped"), stdout=writer, stderr=writer)
        words = command(f"{flags} --checkpoint run.ckpt --out closed")
        closed = subprocess.run(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *words])
        with open("/dev/full", "w") as disk:
            words = command(f"{flags} --checkpoint run.ckpt --out full")
            full = subprocess.run(words, stdout=disk, stderr=subprocess.PIPE, text=True)
        self.assertEqual([run.returncode for run in (piped, closed, full)], [1, 1, 1])
        self.assertIn("full is written, but cannot write standard output: No space", full.stderr)
        self.assertEqual(len({weights_of(name) for name in ("piped", "closed", "full")}), 1)

    def test_unread_streams_hold_up_neither_the_steps_nor_a_stop(self):
        _, writer = self.pipe()
        os.set_blocking(writer.fileno(), False)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writer.fileno(), b"\n" * 4096)
        os.set_blocking(writer.fileno(), True)
        run = subprocess.Popen(command(f"{TEXT} --steps 3 --out new"), stdout=writer, stderr=writer)
        self.addCleanup(run.kill)
        wait_until(Path("new").exists)
        run.terminate()
        self.assertEqual(run.wait(120), 1)


class Disks(Run):
    WIDE = TEXT.replace("--width 16", "--width 64")  # 0.27 MB of weights.

    def disk(self, kilobytes):
        """A folder on a small file system of its own."""
        place = self.scratch / f"disk{kilobytes}"
        place.mkdir()
        script = f"mount -t tmpfs -o size={kilobytes}k none {place} && echo && cat"
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        holder = self.enterContext(
            subprocess.Popen(["unshare", "-rm", "sh", "-c", script], **pipes)
        )
        needs.machine(holder.stdout.readline(), "a mount namespace")
        return Path(f"/proc/{holder.pid}/root{place}")

    def test_room_is_checked_on_each_file_system_before_the_first_step(self):
        small, large = self.disk(200), self.disk(1000)
        for flags, what in [
            (f"--out {small}/new --checkpoint run.ckpt", r"--out \S+:"),
            (f"--out new --checkpoint {large}/run --checkpoint-every 1", "the .* next version:"),
            (f"--out {large}/new", r"--out \S+ and the checkpoint"),
        ]:
            self.assert_refused(f"{self.WIDE} --steps 2 {flags}", f"examples\n.*no room for {what}")
        self.assert_refused(f"{self.WIDE} --out {large}", "is a mount point")
        train(f"{self.WIDE} --steps 2 --out {large}/new --no-checkpoint")
        self.assertEqual(os.listdir(large), ["new"])

    def test_a_run_survives_a_disk_that_fills_under_it(self):
        disk = self.disk(2000)
        flags = f"{self.WIDE} --steps 200 --checkpoint-every 200 --out {disk}/new"
        run = self.start(flags)
        await_a_step(run)
        run.send_signal(signal.SIGSTOP)
        with self.assertRaises(OSError) as caught:
            (disk / "filler").write_bytes(bytes(2000 << 10))
        self.assertEqual(caught.exception.errno, errno.ENOSPC)
        run.send_signal(signal.SIGCONT)
        self.assertEqual(run.wait(120), 1)
        self.assertRegex(run.stderr.read(), r"--out \S+/new: .* No space .* finished run is in")
        self.assertEqual(sorted(os.listdir(disk)), ["filler", "new.checkpoint"])
        (disk / "filler").unlink()
        summary = train(flags)
        self.assertEqual((summary["steps"], summary["timed_steps"]), (200, 0))
        self.assertEqual(os.listdir(disk), ["new"])

    def test_a_failed_save_leaves_the_one_before(self):
        run = self.start(f"{TEXT} --steps 100000 --checkpoint-every 2 --out new")
        wait_until(Path("new.checkpoint").exists)
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (1000, 1000))
        self.assertEqual(run.wait(120), 1)
        steps = steps_in("new.checkpoint")
        self.assertIn(f"written: File too large; it holds step {steps};", run.stderr.read())
        self.assertEqual(os.listdir(), ["new.checkpoint"])

    def test_a_failed_copy_is_not_blamed_on_the_model(self):
        shutil.copytree(ROOT / "models/postcard", "base")
        with open("base/notes.txt", "wb") as large:
            large.truncate(65 << 20)
        run = self.start(
            "--device cpu --model base --synthetic --size 16x16 --batch 1 --steps 1 --out tuned",
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, 64 << 20)),
        )
        self.assertIn("train: --out tuned: cannot be written: File too large", run.stderr.read())
        self.assertEqual(sorted(os.listdir()), ["base", "tuned.checkpoint"])


class Files(Run):
    def test_a_lora_is_replaced_only_with_overwrite(self):
        flags = f"{LORA} --synthetic --steps 1"
        train(flags)
        first = Path("a.safetensors").read_bytes()
        self.assert_refused(f"{flags} --seed 1", "is there already; .* --overwrite")
        self.assertEqual(Path("a.safetensors").read_bytes(), first)
        train(f"{flags} --seed 1 --overwrite")
        self.assertNotEqual(Path("a.safetensors").read_bytes(), first)

    def test_damage_and_a_ranks_other_copy_are_refused(self):
        flags = f"{TEXT} --steps 1 --checkpoint"
        train(f"{flags} 0.ckpt")
        train(f"{flags} 1.ckpt --learning-rate 0.1")
        job = dict(os.environ, SLURM_JOB_ID="7", SLURM_STEP_ID="0", SLURM_STEP_NUM_TASKS="2")
        ranks = [
            self.start(f"{flags} {rank}.ckpt --out new", env=dict(job, SLURM_PROCID=rank))
            for rank in "01"
        ]
        self.assertIn("0.ckpt: rank 1 has another copy", ranks[0].stderr.read())
        damaged = Path("0.ckpt").read_bytes()[:-40_000] + bytes(40_000)
        Path("0.ckpt").write_bytes(damaged)
        self.assert_refused(f"{flags} 0.ckpt", "0.ckpt: is damaged.* checksum")
        self.assertEqual(Path("0.ckpt").read_bytes(), damaged)

    def rewrite_as_version_1(self, file, *unrecorded):
        with safe_open(file, "np") as opened:
            metadata = opened.metadata() | {"tessera_checkpoint": "1"}
        kept = {key: value for key, value in metadata.items() if key not in unrecorded}
        save_file(load_file(file), file, kept)

    def test_version_1_resumes_to_the_same_result(self):
        """5860e13 wrote the file, with these flags and --steps 2."""
        Path("data").mkdir()
        shutil.copy(ROOT / "tests/data/odd.png", "data")
        flags = f"{LORA} --data data --caption 'red hills' --learning-rate 1e-2"
        whole = train(f"{flags} --steps 4 --checkpoint whole.ckpt")
        flags += " --overwrite --checkpoint old.ckpt"
        old = (ROOT / "tests/data/version1.checkpoint").read_bytes()
        Path("old.ckpt").write_bytes(old[:-40_000] + bytes(40_000))
        self.assert_refused(f"{flags} --steps 4", "old.ckpt: is damaged")
        Path("old.ckpt").write_bytes(old)
        self.rewrite_as_version_1("old.ckpt", "--caption-dropout")  # As its first files were.
        stored = Path("old.ckpt").read_bytes()
        train(f"{flags} --steps 2")
        self.assertTrue(Path("old.ckpt").read_bytes() == stored, "it is no longer of version 1")
        assert_lora_is_as_stored(load_file("a.safetensors"), load_file("old.ckpt"))
        resumed = train(f"{flags} --steps 4")
        noisy = moved_by_noise(load_file("whole.ckpt"))
        self.assert_same_training(resumed, whole, "old.ckpt", "whole.ckpt", but_weights=noisy)

    def test_zeros_that_training_leaves_are_no_damage_in_version_1(self):
        flags = f"{LORA} --synthetic --learning-rate 0 --checkpoint run.ckpt --overwrite"
        first = train(f"{flags} --steps 1")
        self.rewrite_as_version_1("run.ckpt", "crc32")
        np.testing.assert_equal(train(f"{flags} --steps 2")["losses"][:1], first["losses"])

    def test_fp16_scales_its_loss_after_another_dtype(self):
        flags = f"{TEXT} --checkpoint run.ckpt"
        train(f"{flags} --steps 1")
        train(f"{flags} --steps 2 --dtype fp16")
        with safe_open("run.ckpt", "np") as file:
            self.assertGreater(json.loads(file.metadata()["loss_scale"]), 1)


if __name__ == "__main__":
    unittest.main()
