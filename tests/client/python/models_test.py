"""Choosing a model by name, in both Python clients and the command, against a scripted service."""

import asyncio
import contextlib
import json
import shlex
import sys
import tempfile
import time
import unittest
from pathlib import Path

import checkout
import tessera_diffusion as tessera
from fake_service import LOST, FakeService, image_events, pieces, summary
from tessera_diffusion import proto

sys.path.append(str(checkout.ROOT / "tests" / "programs"))

from running import run  # noqa: E402

ODD = "墨\x1b[2J\x9b\u202e"
SHOWN_ODD = '"\\u58a8\\u001b[2J\\u009b\\u202e"'


def answer(request):
    if isinstance(request, proto.CountTokensRequest):
        return [proto.TokenCount(tokens=1)]
    if isinstance(request, proto.CompleteRequest):
        return [*pieces("a"), proto.CompleteResponse(summary={"completion_tokens": 1})]
    return [*image_events(1), summary(steps=len(request.model))]


class WithModels:
    def setUp(self):
        self.service = service = checkout.enter(self, FakeService(answer))
        service.info["GetModelInfo"].name = "first"
        tasks = {"ink": "IMAGE", ODD: "IMAGE", "clips": "VIDEO", "words": "TEXT"}
        for name, task in tasks.items():
            service.others[name] = proto.ModelInfo(name=name, task=f"TASK_{task}")
        service.model_list = proto.ModelList(
            models=[
                dict(name="first", state="MODEL_STATE_ON_DEVICE", task=0, pipeline="Pipe"),
                dict(name="clips"),
                dict(name="墨", state="MODEL_STATE_LOADING"),
                dict(name=ODD, state="MODEL_STATE_FAILED", error=f"{ODD}:\nis cut short"),
            ]
        )

    def sent(self):
        return [request.model for request in self.service.requests]

    def go_back_a_release(self, request):
        self.service.is_earlier_release = True
        return [LOST]


class EitherClient(WithModels):
    def setUp(self):
        super().setUp()
        self.client = self.client_class(self.service.address)

    def test_each_call_takes_a_name_and_the_server_is_vetted_once(self):
        self.assertEqual(self.call("generate").model, "first")
        self.assertEqual(self.service.calls, ["Generate"])
        self.assertEqual(self.call("model_info", "clips").task, proto.TASK_VIDEO)
        self.assertEqual(self.call("generate", ["a", "b"], model="ink").model, "ink")
        self.assertEqual(self.call("complete", model="words").model, "words")
        self.call("count_tokens", "a", model=ODD)
        self.assertEqual(self.sent(), ["", "ink", "ink", "words", ODD])
        self.assertEqual(self.service.calls.count("ListModels"), 1)
        self.assertEqual(self.call("list_models"), self.service.model_list)
        with self.assertRaisesRegex(tessera.InvalidRequestError, "model inc: must be one of ink"):
            self.call("model_info", "inc")
        with self.assertRaisesRegex(tessera.InvalidRequestError, "model=.*must be a str"):
            self.call("generate", model=Path("ink"))

    def test_an_earlier_release_is_asked_only_for_its_own_model(self):
        self.service.is_earlier_release = True
        for method, *words in [["generate"], ["complete"], ["model_info"], ["count_tokens", "a"]]:
            with self.assertRaisesRegex(tessera.InvalidRequestError, "earlier release.*'first'"):
                self.call(method, *words, model="ink")
        self.assertEqual(self.sent(), [])
        self.assertEqual(len(self.call("generate", model="first").images), 1)

    def test_another_try_does_not_go_to_an_earlier_release(self):
        self.service.scripts = (self.go_back_a_release, answer)
        with self.assertRaisesRegex(tessera.InvalidRequestError, "earlier release"):
            self.call("generate", model="ink")
        self.assertEqual(self.sent(), ["ink"])

    def test_a_reply_from_an_earlier_release_is_not_taken(self):
        self.call("generate", model="ink")
        self.service.is_earlier_release = True
        with self.assertRaisesRegex(tessera.TesseraError, "an earlier release answered"):
            self.call("generate", model="ink")

    def test_retries_end_although_the_list_is_answered(self):
        self.service.scripts = ([LOST],)
        self.client.retry_for = 0.2
        start = time.monotonic()
        with self.assertRaises(tessera.UnavailableError):
            self.call("generate", model="ink", timeout=60)
        self.assertLess(time.monotonic() - start, 30)


class Blocking(EitherClient, unittest.TestCase):
    client_class = tessera.Client

    def call(self, method, *args, **kwargs):
        return getattr(self.client, method)(*args, **kwargs)


class Asyncio(EitherClient, unittest.TestCase):
    client_class = tessera.AsyncClient

    def call(self, method, *args, **kwargs):
        async def call_and_close():
            async with self.client:
                return await getattr(self.client, method)(*args, **kwargs)

        return asyncio.run(call_and_close())


class Command(WithModels, unittest.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def tessera(self, words, status=0):
        """Returns what it printed. The server's variable is always set, and is no concern of it."""
        self.service.requests.clear()
        arguments = [*shlex.split(words), "--server", self.service.address]
        done = run("tessera", *arguments, variables={"TESSERA_MODEL": "/models/sdxl"})
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr if status else done.stdout

    def run_list(self, *models, flags="", status=0):
        lines = [json.dumps({"prompt": "a", "model": model}) for model in models]
        Path("list.jsonl").write_text("\n".join(lines))
        words = "generate --prompts list.jsonl --concurrency 1 --out %d.png"
        return self.tessera(f"{words} {flags}", status)

    def test_a_name_is_sent_and_reported(self):
        for words, name in [("generate", "ink"), ("complete", "words"), ("bench", "ink")]:
            report = json.loads(self.tessera(f"{words} --json --model {name}"))
            self.assertEqual((report["model"], set(self.sent())), (name, {name}))
            self.tessera(words)
            self.assertEqual(set(self.sent()), {""})
            self.assertIn("--model: must not be empty", self.tessera(f"{words} --model ''", 2))
        self.tessera("generate --model ink --model first", 2)
        report = json.loads(self.tessera("status --json --model clips"))
        self.assertEqual(report["model"]["task"], "video")

    def test_an_earlier_release_is_asked_only_for_its_own_model(self):
        self.service.is_earlier_release = True
        for command in ("generate", "complete", "bench", "status"):
            refusal = self.tessera(f"{command} --model ink", 1)
            self.assertIn("earlier release, and has only first", refusal)
            self.assertEqual(self.sent(), [])
        self.assertIn("`tessera status`", self.tessera("models", 1))
        self.assertIn("model   first", self.tessera("status"))
        self.run_list(None, "first")
        self.assertEqual(self.sent(), ["first", "first"])

    def test_another_try_does_not_go_to_an_earlier_release(self):
        self.service.scripts = (self.go_back_a_release, answer)
        self.assertIn("earlier release", self.tessera("generate --model ink", 1))
        self.assertEqual((self.sent(), list(Path().iterdir())), (["ink"], []))

    def test_a_reply_from_an_earlier_release_is_not_taken(self):
        def answer_as_an_earlier_release(request):
            self.service.is_earlier_release = True
            return answer(request)

        self.service.scripts = (answer_as_an_earlier_release,)
        self.assertIn("an earlier release answered", self.tessera("complete --model words", 1))

    def test_a_resumed_list_does_not_mix_models(self):
        self.run_list(None, "ink", "")
        self.assertEqual(self.sent(), ["first", "ink", "first"])
        Path("1.png").unlink()
        self.run_list("first", None, "", flags="--model ink")
        self.assertEqual(self.sent(), ["ink"])
        refusal = self.run_list(None, "ink", "", flags="--model ink", status=1)
        self.assertIn("0.png exists, and is not what line 1 made", refusal)
        self.service.others["ink"].defaults.steps = 4
        self.assertIn("1.png exists", self.run_list(None, "ink", status=1))
        self.service.info["GetModelInfo"].name = "second"
        self.assertIn("0.png exists", self.run_list(None, status=1))

    def test_a_lists_models_are_checked_before_any_work(self):
        refusal = self.run_list("ink", "inc", status=1)
        self.assertIn("line 2: model inc: must be one of ink, 墨\\u001b[2J\\u009b", refusal)
        refusal = self.run_list(ODD, "clips", status=1)
        self.assertIn(f"line 2: clips is for video, and {SHOWN_ODD} of line 1 for image", refusal)
        self.assertNotIn("Generate", self.service.calls)

    def test_a_bench_takes_models_in_turn(self):
        words = f"bench --model ink --model first --model {shlex.quote(ODD)} --requests 4"
        report = json.loads(self.tessera(f"{words} --json"))
        self.assertEqual(self.sent(), ["ink", "first", ODD] * 2 + ["ink"])
        found = [(model["name"], model["requests"], model["steps"]) for model in report["models"]]
        self.assertEqual(found, [("ink", 2, 3), ("first", 1, 5), (ODD, 1, len(ODD))])
        table = self.tessera(f"{words[:-1]}2 --rate 1000")
        self.assertRegex(table, "^3 models, (?s:.*)\nfirst: 1 requests; 0x0, 5 steps")
        self.assertIn(f"\n{SHOWN_ODD}: 0 requests\n", table)
        self.assertIn("words for text", self.tessera("bench --model ink --model words", 1))

    def test_bench_and_status_show_a_named_model_s_dtype(self):
        self.service.info["GetClusterInfo"] = proto.ClusterInfo(dtype="fp16")
        self.service.others["ink"].dtype = "bf16"
        for command in ("status", "bench --requests 1"):
            for flag, dtype in (("", "fp16"), ("--model ink", "bf16")):
                report = json.loads(self.tessera(f"{command} {flag} --json"))
                self.assertEqual(report["dtype"], dtype)

    def test_models_and_status_show_states_and_teams(self):
        pad = " " * (len(SHOWN_ODD) - 5)
        self.assertEqual(
            self.tessera("models").splitlines(),
            [
                f"model{pad}  state      task   pipeline",
                f"first{pad}  on device  image  Pipe      (default)",
                f"clips{pad}  on disk    -      -",
                f"墨   {pad}  loading    -      -",
                f"{SHOWN_ODD}  failed     -      -",
                f"{SHOWN_ODD} failed: 墨 [2J\\u009b\\u202e: is cut short",
            ],
        )
        models = json.loads(self.tessera("models --json"))["models"]
        first = dict(name="first", state="on_device", task="image", pipeline="Pipe", error=None)
        self.assertEqual((models[0], models[1]["task"], models[3]["name"]), (first, None, ODD))

        work = [("first", [0, 1]), ("first", [0, 1]), (ODD, [2]), ("", [])]
        workers = [dict(rank=i, model=name, team_ranks=team) for i, (name, team) in enumerate(work)]
        cluster = proto.ClusterInfo(layout="patch=4", elastic=True, workers=workers)
        self.service.info["GetClusterInfo"] = cluster
        table = self.tessera("status")
        for part in ("patch=4 (elastic)", "on device", "models on disk (1)\n  clips\n"):
            self.assertIn(part, table)
        ends = [line.split()[-2:] for line in table.splitlines() if " MB" in line]
        self.assertEqual(ends, [["0-1", "first"], ["0-1", "first"], ["2", SHOWN_ODD], ["-", "-"]])
        report = json.loads(self.tessera("status --json"))
        self.assertEqual((report["models"], report["elastic"]), (models, True))
        found = [(worker["model"] or "", worker["team"]) for worker in report["workers"]]
        self.assertEqual(found, work)


if __name__ == "__main__":
    unittest.main()
