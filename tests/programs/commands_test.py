"""What people type: JSON Lines, a recipe's flags and mistyped names; and what `status` lists."""

import contextlib
import json
import shlex
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "client" / "python"))

import checkout  # noqa: F401
from fake_service import FakeService, image_events, png, summary
from running import run
from tessera_diffusion import proto


def paint(request):
    """Each file is as grey as its seed."""
    frames = range(request.frames or 1)
    events = [
        event
        for i in range(request.count or 1)
        for frame in frames
        for event in image_events((request.seed + i) % 256, i, frame)
    ]
    return [*events, summary()]


class WithService(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        self.service = self.enterContext(FakeService(paint))
        self.model = self.service.info["GetModelInfo"]

    def tessera(self, *words):
        return run("tessera", *words, "--server", self.service.address)

    def requests_of(self, *words):
        before = len(self.service.requests)
        done = self.tessera("generate", "--no-metadata", *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        for request in self.service.requests:
            request.ClearField("format")
        return self.service.requests[before:]


def write_lines(name, *lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))


class Requests(WithService):
    def test_flags_and_a_line_each_reach_every_field(self):
        Path("a.png").write_bytes(png(1))
        values = dict(
            prompt="sea", negative_prompt="fog", prompt_syntax="webui", seed=2**64 - 1, steps=3,
            guidance=0, count=1, scheduler="Euler a", strength=0.25, guidance_rescale=0.5,
            clip_skip=1, quality=70, frames=1, frame_rate=12, cache_interval=2,
            cache_threshold=0.125, hires_scale=1.5, hires_strength=0.5, hires_steps=4,
            hires_upscaler="latent-nearest", refiner_start=0.75, mask_padding=0, mask_blur=0,
            masked_content="fill", resize="crop", reference_scale=0.5, model="ink",
        )  # fmt: skip
        self.service.others["ink"] = proto.ModelInfo(name="ink")
        controls = [dict(name=n, start=s, end=0.75, resize="fill") for n, s in [("a", 0), ("b", 1)]]
        loras = [dict(name="styles/ink", scale=0.5), dict(name="b")]
        expected = proto.GenerateRequest(
            **values, width=16, height=8, hires_width=32, hires_height=24, invert_mask=True,
            image=png(1), mask=png(1), references=[png(1)], loras=loras,
            controls=[control | dict(image=png(1)) for control in controls],
            priority=proto.PRIORITY_LOW,
        )  # fmt: skip
        missing = set(expected.DESCRIPTOR.fields_by_name) - {
            f.name for f, _ in expected.ListFields()
        }
        self.assertEqual(missing, {"format", "metadata", "preview_interval"})

        values |= dict(size="16x8", hires_size="32x24", image="a.png", mask="a.png", priority="low")
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
        flags += shlex.split(
            "--invert-mask --reference a.png --lora styles/ink:0.5 --lora b --control-start 0 "
            "--control a=a.png --control b=a.png --control-start 1 --control-end 0.75 "
            "--control-resize fill"
        )
        self.assertEqual(self.requests_of(*flags), [expected])
        controls = [control | dict(image="a.png") for control in controls]
        values |= dict(invert_mask=True, references=["a.png"], loras=loras, controls=controls)
        write_lines("list.jsonl", values)
        self.assertEqual(self.requests_of("--prompts", "list.jsonl"), [expected])
        done = self.tessera("generate", *flags, "--control-start", "0.5")
        self.assertIn("--control-start: is given 3 times for 2 of --control", done.stderr)


class JsonLines(WithService):
    def run_list(self, *flags, name="list.jsonl"):
        return self.requests_of("--prompts", name, "--concurrency", 1, *flags)

    def test_a_line_goes_before_the_flags(self):
        write_lines(
            "list.jsonl",
            dict(prompt="flags", steps=None),
            dict(prompt="none", clip_skip=0, loras=[], seed="7", steps=20.0),
            dict(prompt="other", loras={"b": 0.5}, hiresScale=2),
            dict(prompt="short", loras=["b:0.5"]),
        )
        found = self.run_list(
            *shlex.split("--seed 10 --steps 3 --clip-skip 1 --lora a --hires-size 8x8")
        )
        size, b = dict(hires_width=8, hires_height=8), [dict(name="b", scale=0.5)]
        expected = [
            dict(prompt="flags", seed=10, steps=3, clip_skip=1, loras=[dict(name="a")], **size),
            dict(prompt="none", seed=7, steps=20, **size),
            dict(prompt="other", seed=12, steps=3, clip_skip=1, loras=b, hires_scale=2),
            dict(prompt="short", seed=13, steps=3, clip_skip=1, loras=b, **size),
        ]
        self.assertEqual(found, [proto.GenerateRequest(**fields) for fields in expected])

    def test_a_second_run_makes_what_is_missing_in_the_folder_that_the_first_made(self):
        lines = [dict(prompt="a", count=3, seed=50), dict(prompt="b", image="in.png")]
        write_lines("lists/list.jsonl", *lines)
        Path("lists/in.png").write_bytes(png(1))
        flags = ["--prompts", "lists/list.jsonl", "--seed", 100, "--out", "new/er/%d.png"]
        self.assertEqual(self.requests_of(*flags, "--concurrency", 1)[1].image, png(1))
        Path("new/er/1.png").unlink()
        write_lines("lists/list.jsonl", *lines, dict(prompt="c", count=2))
        again = [(r.prompt, r.seed, r.count) for r in self.requests_of(*flags)]
        self.assertCountEqual(again, [("a", 51, 1), ("c", 104, 2)])
        files = [Path(f"new/er/{number}.png").read_bytes() for number in range(6)]
        self.assertEqual(files, [png(seed) for seed in (50, 51, 52, 103, 104, 105)])
        self.assertEqual(self.requests_of(*flags), [])

        def refusal():
            return self.tessera("generate", "--no-metadata", *flags).stderr

        Path("lists/in.png").write_bytes(png(2))
        self.assertIn("3.png exists, and is not what line 2 made", refusal())
        write_lines("lists/list.jsonl", lines[0] | dict(steps=9))
        self.assertIn("0.png exists, and is not what line 1 made", refusal())

    def test_videos_may_differ_in_length(self):
        self.model.MergeFrom(proto.ModelInfo(task=proto.TASK_VIDEO, limits=dict(max_frames=9)))
        write_lines("list.jsonl", dict(prompt="a", frames=2), dict(prompt="b", frames=3))
        self.run_list("--out", "%d.png")
        Path("1-2.png").unlink()
        self.assertEqual([request.prompt for request in self.run_list("--out", "%d.png")], ["b"])
        self.assertEqual(len(list(Path().glob("*.png"))), 5)

    def test_files_as_they_are_saved(self):
        text = '{"prompt": " 猫\u2028é", "steps": 2}\r\n\r\n  {"steps": 3, "prompt": "b"}'
        for name, encoding in [("a.JSONL", "utf-8-sig"), ("a.txt", "utf-16"), ("a", "utf-8")]:
            Path(name).write_bytes(text.encode(encoding))
            found = [(r.prompt, r.steps) for r in self.run_list("--overwrite", name=name)]
            self.assertEqual(found, [(" 猫\u2028é", 2), ("b", 3)])

    def test_other_braces_are_text(self):
        prompts = ["{red|blue} hills", '{"scene": "a prompt", "steps": 3}', "{{masterpiece}}", "{}"]
        Path("list.txt").write_text("\n".join(prompts))
        self.assertEqual([request.prompt for request in self.run_list(name="list.txt")], prompts)

    def test_indented_json_is_not_painted(self):
        Path("list.txt").write_text(json.dumps([dict(prompt="a")], indent=2))
        self.assertIn("an array", self.tessera("generate", "--prompts", "list.txt").stderr)

    def test_a_bad_line_is_named_before_any_work(self):
        for line, message in [
            ('{"promt": "a"}', "promt: there is no such field (did you mean prompt?)"),
            ('{"prompt": "a", "cfg_scale": 7}', "(did you mean guidance?)"),
            ('{"prompt": "a", "negative-prompt": ""}', "(did you mean negative_prompt?)"),
            ('{"prompt": "a", "ip_adapter_image": ""}', "(did you mean references?)"),
            ('{"controls": [{"nmae": "a"}]}', "controls[0].nmae: there is no such field (did you"),
            ('{"prompt": "a", "controls": {"name": "a"}}', "controls[0].image: must name a file"),
            ('{"prompt": "a", "mask": "no.png"}', "mask: no.png: No such file"),
            ('{"prompt": "a", "steps": 2.5}', "steps 2.5: must be a whole number"),
            ('{"prompt": "a", "seed": -1}', "seed -1: must be a whole number, 0 or more"),
            ('{"prompt": "a", "size": "8x8", "width": 16}', "width: is given twice"),
            ('{"prompt": "a", "format": "webp"}', "the extension of --out"),
            ('{"prompt": ' + "[" * 100_000 + "]" * 100_000 + "}", "prompt: must be a text"),
            ('{"prompt": "a", "steps": 1e999}', "too large"),
            ('{"steps": 2}', 'has no "prompt"'),
            ("{'prompt': 'a'}", "is not JSON at `'prompt'"),
            ('[{"prompt": "a"}]', "starts an array; `jq"),
            ('"a"', "is not an object"),
            ("hills", "(line 1 makes this JSON Lines)"),
        ]:
            with self.subTest(message):
                Path("list.txt").write_text('{"prompt": "good"}\n\n' + line)
                done = self.tessera("generate", "--prompts", "list.txt", "--out", "new/%d.png")
                self.assertIn("list.txt: line 3: ", done.stderr)
                self.assertIn(message, done.stderr)
                self.assertEqual(done.returncode, 1)
        self.assertEqual((self.service.requests, Path("new").exists()), ([], False))


class Status(WithService):
    def test_long_lists_are_cut_and_names_stay_text(self):
        spacings = ("", "-karras", "-exponential", "-beta", "-trailing")
        samplers = [f"sampler{i}{spacing}" for i in range(10) for spacing in spacings]
        loras = ["a, b", "c\x1b[2J\n\x9b\u202e", "墨 %s", *(f"styles/ink{i}" for i in range(2000))]
        self.model.MergeFrom(
            proto.ModelInfo(
                schedulers=samplers, controlnets=["canny"], has_refiner=True, reference_side=224,
                takes_loras=True, takes_embeddings=True,
            )
        )  # fmt: skip
        self.service.info["ListAdapters"] = proto.AdapterList(loras=loras, embeddings=["blurry"])
        table = self.tessera("status").stdout
        for part in [
            "with a refiner",
            "with an IP-Adapter",
            "samplers (50)\n  sampler0, sampler1,",
            "sampler9\n  and some with -karras, -exponential, -beta, -trailing",
            "ControlNets (1)\n  canny\n",
            'LoRAs (2003)\n  "a, b", "c\\u001b[2J\\n\\u009b\\u202e", 墨 %s, styles/ink0,',
            f"and {2000 - table.count('styles/ink')} more, which --all lists",
            "embeddings (1)\n  blurry\n",
        ]:
            self.assertIn(part, table)
        self.assertLess(len(table.splitlines()), 30)
        whole = self.tessera("status", "--all").stdout.splitlines()
        self.assertLessEqual({f"  {name}" for name in samplers + loras[2:]}, set(whole))
        report = json.loads(self.tessera("status", "--json").stdout)
        self.assertEqual((report["loras"], report["embeddings"]), (loras, ["blurry"]))
        self.assertEqual(report["model"]["schedulers"], samplers)
        self.assertTrue(report["model"]["has_refiner"] and report["model"]["has_ip_adapter"])


class Suggestions(WithService):
    def test_each_program_suggests(self):
        Path("a.toml").write_text("embeddings_dir = 'a'")
        for command, message in [
            ("tessera genrate --steps 2", "genrate: there is no such subcommand (did you mean gen"),
            ("tessera txt2img", "(did you mean generate?)"),
            ("tessera ls", "(did you mean models?)"),
            ("tessera ps", "(did you mean status?)"),
            ("tessera --steps 2 generate", "--steps: must come after a subcommand"),
            (
                "tessera generate --setps=2",
                "--setps: there is no such flag (did you mean --steps?)",
            ),
            ("tessera generate -steps 2", "(did you mean --steps?)"),
            ("tessera generate —steps 2", "(did you mean --steps?)"),
            ("tessera generate --negative_prompt a", "(did you mean --negative-prompt?)"),
            ("tessera generate --sampler euler", "(did you mean --scheduler?)"),
            ("tessera generate --cfg-scale 7", "(did you mean --guidance?)"),
            ("tessera generate --guidance-scale 7", "(did you mean --guidance?)"),
            ("tessera bench --num-inference-steps 2", "(did you mean --steps?)"),
            ("tessera generate --eta 1", "--eta: there is no such flag (see --help)"),
            ("tessera plan --gpu 2", "(did you mean --gpus?)"),
            ("tessera-worker --check --modle a", "(did you mean --model?)"),
            ("tessera-server --ckpt a", "(did you mean --model?)"),
            ("tessera-server --max-batch-size 2", "(did you mean --max-batch?)"),
            ("tessera-server --print-confg", "(did you mean --print-config?)"),
            ("tessera-server --config a.toml", "embeddings_dir (did you mean embedding-dir?)"),
        ]:
            with self.subTest(command):
                done = run(*command.split())
                self.assertIn(message, done.stderr)
                self.assertGreater(done.returncode, 0)

    def test_only_a_slip_in_a_variable_is_taken_for_a_mistake(self):
        others = dict.fromkeys(("TESSERA_PORT", "TESSERA_SERVICE_HOST", "TESSERA_CACHE"), "1")
        status = ("tessera", "status", "--server", self.service.address)
        for command, variable, meant, code in [
            (("tessera-server", "--print-config"), "TESSERA_REFINR", "TESSERA_REFINER", 2),
            (status, "TESSERA_APIKEY", "TESSERA_API_KEY", 0),
        ]:
            self.assertEqual(run(*command, variables=others).stderr, "")
            done = run(*command, variables={variable: "a"})
            self.assertRegex(done.stderr, rf"{variable}.*\(did you mean {meant}\?\)")
            self.assertEqual(done.returncode, code)


if __name__ == "__main__":
    unittest.main()
