"""Prompts in `webui` syntax, against AUTOMATIC1111's rules computed with diffusers' parts.

The tests say which words belong in each chunk, and with what weight, so they hold no parser.
"""

import math
import unittest
from concurrent.futures import ThreadPoolExecutor

from live import Live  # isort: skip

import diffusers
import numpy as np
import tiny_models
import torch
from local_server import psnr
from passes_test import refiner_of
from PIL import Image
from safetensors.torch import save, save_file
from tiny_patch_models import quiet, saved, z_image

SAME_IMAGE_DB = 65
OTHER_IMAGE_DB = 55
SETTINGS = dict(num_inference_steps=2, guidance_scale=4.5, width=64, height=64)


def words(count):
    """Each is one token."""
    return " ".join(["sea", "red", "hills"][i % 3] for i in range(count))


def encode_chunk(tokenizer, encoder, key, chunk, clip_skip):
    """A chunk lists texts and embeddings, each alone or with a weight."""
    ids, weights, learned = [tokenizer.bos_token_id], [1.0], {}
    for part in chunk:
        part, weight = part if isinstance(part, tuple) else (part, 1.0)
        if isinstance(part, str):
            new = tokenizer(part, add_special_tokens=False).input_ids
        else:
            vectors = torch.atleast_2d(part[key]).float()
            learned |= dict(enumerate(vectors, start=len(ids)))
            new = [0] * len(vectors)
        ids, weights = ids + new, weights + [weight] * len(new)
    assert len(ids) <= 76
    ids += [tokenizer.eos_token_id] + [tokenizer.pad_token_id] * (76 - len(ids))
    weights += [1.0] * (77 - len(weights))

    def insert(_module, _arguments, embedded):
        for position, vector in learned.items():
            embedded[0, position] = vector

    with encoder.get_input_embeddings().register_forward_hook(insert):
        output = encoder(torch.tensor([ids]), output_hidden_states=True)
    if key.startswith("clip_"):
        plain = output.hidden_states[-2 - clip_skip]
    else:
        plain = encoder.final_layer_norm(output.hidden_states[-1 - clip_skip])
    weighted = plain * torch.tensor(weights)[:, None]
    return weighted * plain.mean() / weighted.mean(), output[0]


@torch.no_grad()
def conditioning(pipe, chunks, negative_chunks=None, clip_skip=0):
    """As a pipeline's arguments. Without `negative_chunks`, SDXL's are zeros."""
    is_xl = hasattr(pipe, "text_encoder_2")
    towers = [(pipe.tokenizer, pipe.text_encoder, "clip_l" if is_xl else "emb_params")]
    towers = towers if pipe.tokenizer else []
    towers += [(pipe.tokenizer_2, pipe.text_encoder_2, "clip_g")] if is_xl else []
    # Attention to every token several times over is attention to each once.
    common = math.lcm(len(chunks), len(negative_chunks or chunks))

    def encode(given):
        encoded = [[encode_chunk(*tower, chunk, clip_skip) for chunk in given] for tower in towers]
        hidden = torch.cat([torch.cat([h for h, _ in tower], 1) for tower in encoded], 2)
        text = dict(prompt_embeds=hidden.repeat(1, common // len(given), 1))
        return text | (dict(pooled_prompt_embeds=encoded[-1][0][1]) if is_xl else {})

    positive = encode(chunks)
    zeros = {name: torch.zeros_like(tensor) for name, tensor in positive.items()}
    negative = encode(negative_chunks) if negative_chunks else zeros
    return positive | {f"negative_{name}": tensor for name, tensor in negative.items()}


def reference(pipe, *chunks, clip_skip=0, **more):
    more |= conditioning(pipe, *chunks, clip_skip=clip_skip)
    generator = torch.Generator().manual_seed(3)
    (image,) = quiet(pipe)(**SETTINGS | more, generator=generator).images
    assert np.asarray(image).std() > 10, "a flat image would prove nothing"
    return image


def paint(client, prompt, negative_prompt=None, **more):
    request = SETTINGS | dict(prompt_syntax="webui", seed=3) | more
    return client.generate(prompt, negative_prompt=negative_prompt, **request)


class Prompts(Live):
    """A subclass serves its model to `cls.client`."""

    @classmethod
    def serve_with_folders(cls, flags=""):
        cls.embeddings, cls.loras = cls.scratch / "embeddings", cls.scratch / "loras"
        (cls.embeddings / "styles").mkdir(parents=True)
        (cls.loras / "styles").mkdir(parents=True)
        cls.flags = f"--embedding-dir {cls.embeddings} --lora-dir {cls.loras}"
        _, cls.client = cls.enterClassContext(cls().served(f"{cls.flags} {flags}"))

    def embedding(self, name, dtype=torch.float32, **shapes):
        tensors = {key: torch.randn(shape).to(dtype) for key, shape in shapes.items()}
        save_file(tensors, self.embeddings / f"{name}.safetensors")
        return tensors

    def write_lora(self, name, component, wanted):
        tensors = {}
        factors = tiny_models.lora_factors(getattr(self.pipe, component), [wanted])
        for layer, (down, up) in factors.items():
            tensors[f"{component}.{layer}.lora_A.weight"] = down
            tensors[f"{component}.{layer}.lora_B.weight"] = up
        save_file(tensors, self.loras / f"{name}.safetensors")

    def paint(self, *prompts, **more):
        return paint(self.client, *prompts, **more)

    def expect_image(self, result, expected, *warnings):
        self.assertGreater(psnr(result.images[0], expected), SAME_IMAGE_DB)
        self.assertEqual(len(result.warnings), len(warnings), result.warnings)
        for warning, pattern in zip(result.warnings, warnings, strict=True):
            self.assertRegex(warning, pattern)

    def expect_another_image(self, result, other):
        self.assertLess(psnr(result.images[0], other), OTHER_IMAGE_DB)

    def count(self, prompt, syntax="webui"):
        counted = self.client.count_tokens(prompt, prompt_syntax=syntax)
        return counted.tokens, counted.capacity


class Sdxl(Prompts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.pipe = tiny_models.sdxl()
        cls.pipe.save_pretrained(cls.folder)
        cls.refiner = refiner_of(cls.pipe)
        cls.refiner.save_pretrained(cls.scratch / "refiner")
        cls.serve_with_folders(f"--refiner {cls.scratch / 'refiner'}")

    def test_weights_and_an_empty_negative_prompt(self):
        prompt = r"(red:1.8) [hills] ((sea)) \(sun\)"
        chunk = [("red", 1.8), ("hills", 1 / 1.1), ("sea", 1.21), "(sun)"]
        expected = reference(self.pipe, [chunk])
        self.expect_image(self.paint(prompt, ""), expected)
        self.expect_another_image(self.paint(r"red hills sea \(sun\)", ""), expected)
        # The same text, which the prompt cache now has.
        plain = self.paint(prompt, prompt_syntax=None)
        self.expect_image(plain, reference(self.pipe, [[prompt]]), r"\(red:1.8\).*syntax webui")
        self.expect_another_image(plain, expected)

    def test_chunks_end_at_a_comma_within_twenty_tokens_and_at_break(self):
        near, far = f"{words(55)},", f"{words(54)},"
        for prompt, chunks in [
            (words(75), [[words(75)]]),
            (f"{near} ({words(21)}:1.5)", [[near], [(words(21), 1.5)]]),
            (f"{far} {words(20)} sun", [[far, words(20)], ["sun"]]),
            (f"{near} {words(19)}, sun", [[near, words(19)], [", sun"]]),
            ("red BREAK BREAK sea BREAK", [["red"], [], ["sea"]]),
        ]:
            with self.subTest(prompt):
                self.expect_image(self.paint(prompt), reference(self.pipe, chunks))
        plain = self.paint(f"{far} {words(20)} sea", prompt_syntax="plain")
        cut = reference(self.pipe, [[far, words(20)]])
        self.expect_image(plain, cut, "last 1 token was cut.*--prompt-syntax webui")
        self.expect_another_image(self.paint(f"{far} {words(20)} sea"), cut)

    def test_embeddings_of_one_vector_or_many(self):
        one = self.embedding("Ink", torch.float16, clip_l=(8,), clip_g=(16,))
        many = self.embedding("styles/ink-wash", torch.bfloat16, clip_l=(9, 8), clip_g=(9, 16))
        self.assertLessEqual({"Ink", "ink-wash"}, set(self.client.list_adapters().embeddings))
        prompts = f"pink (INK:1.4), {words(64)} ink-wash", "ink"
        chunks = [["pink", (one, 1.4), ",", words(64)], [many]]
        expected = reference(self.pipe, chunks, [[one]])
        self.expect_image(self.paint(*prompts), expected)

        one |= self.embedding("Ink", clip_l=(2, 8), clip_g=(2, 16))
        replaced = self.paint(*prompts)
        self.expect_image(replaced, reference(self.pipe, chunks, [[one]]))
        self.expect_another_image(replaced, expected)

    def test_the_refiner_reads_the_same_chunks(self):
        chunks = [[("red", 1.5)], [self.embedding("fine", clip_l=(2, 8), clip_g=(2, 16))]]
        steps = dict(num_inference_steps=4)
        (latents,) = quiet(self.pipe)(
            **SETTINGS | steps | conditioning(self.pipe, chunks),
            denoising_end=0.5,
            output_type="latent",
            generator=torch.Generator().manual_seed(3),
        ).images
        expected = reference(
            self.refiner, chunks, image=latents[None], denoising_start=0.5, **steps
        )
        self.expect_image(self.paint("(red:1.5) BREAK fine", denoising_end=0.5, **steps), expected)

    def test_embeddings_that_cannot_be_used(self):
        self.embedding("older", emb_params=(2, 8))
        expected = reference(self.pipe, [["red"]], [["older"]])
        self.expect_image(self.paint("red", "older"), expected, "^negative.*older.*another family")

        whole = save(dict(clip_l=torch.ones(1, 8), clip_g=torch.ones(1, 16)))
        for name, contents, message in [
            ("styles/pickled.pt", b"PK", r"styles/pickled.pt is a pickle.*\./run convert"),
            ("truncated.safetensors", whole[:-4], "truncated.* is damaged"),
            ("blank.safetensors", b"", "blank.* is damaged"),
            ("garbled.safetensors", whole.replace(b"[1,8]", b"[1,9]"), "is damaged"),
            ("huge.safetensors", bytes(5 << 20), "larger than 4 MiB"),
            ("nan.safetensors", save(dict(a=torch.full((8,), math.nan))), "holds NaN"),
            ("lengthy.safetensors", save(dict(a=torch.ones(76, 8))), "has 76 vectors"),
            ("uneven.safetensors", whole.replace(b"[1,8]", b"[2,4]"), "more vectors for one"),
            ("network.safetensors", save(dict(a=torch.ones(1), b=torch.ones(1))), "not a textual"),
        ]:
            file = self.embeddings / name
            file.write_bytes(contents)
            self.expect_refusal(message, self.paint, "red", file.stem)
        self.assertNotIn("pickled", self.client.list_adapters().embeddings)

    def test_lora_tags_are_applied_once_and_are_no_text(self):
        self.write_lora("styles/wash", "unet", "attentions")
        (expected,) = self.paint(
            "red hills", "sea", loras={"wash": 0.75}, prompt_syntax=None
        ).images
        self.expect_another_image(self.paint("red hills", "sea"), expected)
        for prompt, loras in [
            ("red <lora:wash:0.75>hills", None),
            ("red hills <lyco:wash:te=.75:unet=.75>", {"wash.safetensors": 0.75}),
            ("<lora:wash>red hills<lora:wash:-0.25>", "wash"),
        ]:
            self.expect_image(self.paint(prompt, "sea", loras=loras), expected)
        idle = self.paint("red hills <lora:wash:.75> # sun", "sea <lora:wash:2>")
        self.expect_image(idle, expected, "comment.*sun", "^negative_prompt.*wash.*left out")
        self.expect_refusal("give it once", self.paint, "<lora:wash:1>", loras={"wash": 0.5})
        self.expect_refusal("may be .*styles/wash", self.paint, "<lora:Wash>", loras="styles/wash")

    def test_two_loras_of_one_file_name_stay_two(self):
        self.write_lora("ink", "unet", "attentions")
        self.write_lora("styles/ink", "unet", "attentions")
        (expected,) = self.paint("red", loras={"ink": 1, "styles/ink": 0.5}).images
        self.expect_another_image(self.paint("red", loras={"ink": 1.5}), expected)
        self.expect_image(self.paint("red<lora:ink:1><lora:styles/ink:0.5>"), expected)

    def test_a_recipe_names_each_lora_once(self):
        self.write_lora("once", "unet", "attentions")
        prompt = "red <lyco: once :0.5>"
        (image,) = self.paint(prompt, loras="once.safetensors", metadata=True).images
        self.assertEqual(image.info["parameters"].splitlines()[0], prompt)

    def test_memory_is_planned_for_the_chunks_that_a_prompt_has(self):
        longest = "a BREAK " * 31 + "b"
        with self.served("--max-memory 0.02") as (_, client):
            paint(client, "mountains " * 100, "mountains " * 100)  # 1000 bytes, and 2 chunks.
            with self.assertRaisesRegex(Exception, "prompts of 32 chunks.*shorter prompts"):
                paint(client, longest, longest)
        with self.served("--max-memory 0.07 --max-batch 8") as (server, client):
            paint(client, ["red hills"] * 8, "sea")
            self.assertEqual(len(paint(client, [longest] * 8, longest).images), 8)
            self.assertEqual(server.series("tessera_group_restarts_total"), [0])

    def test_what_is_not_implemented_is_refused_by_name(self):
        for prompt, message in [
            ("a [cat:dog:0.5]", r"cat:dog:0.5.*prompt editing"),
            ("a [cat|dog]", r"cat\|dog.*alternation"),
            ("a cat AND a dog", "has AND"),
            ("<hypernet:anime:1>", "hypernetworks"),
            ("<lora:wash:1:0.5>", "separate scales"),
            ("<lora:wash:1:lbw=INALL>", "lbw=INALL"),
            ("<lora:wash:nan>", "is not a scale"),
            (f"(a:{'9' * 400})", "weight inf"),
            ("(" * 30000, "more than 64 deep"),
            ("a BREAK " * 33, "33 chunks.*at most 32"),
        ]:
            self.expect_refusal(f"prompt .*{message}", self.paint, prompt)
        self.expect_refusal("negative_prompt has", self.paint, "a", "[b:0.5]")
        prose = "sand and sea | 1) at 10:30"
        expected = reference(self.pipe, [[prose]], [["red AND sea"]])
        self.expect_image(self.paint(prose, "red AND sea"), expected, "ends in.*:30")

    def test_counts_tokens(self):
        self.embedding("triple", clip_l=(3, 8), clip_g=(3, 16))
        self.assertEqual(self.count(""), (0, 75))
        self.assertEqual(self.count("(sea:1.2) BREAK red triple"), (79, 150))
        self.assertEqual(self.count(words(200), "plain"), (200, 75))
        self.expect_refusal("alternation", self.count, "[a|b]")


class StableDiffusion(Prompts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.pipe = tiny_models.stable_diffusion()
        cls.pipe.save_pretrained(cls.folder)
        cls.serve_with_folders()

    def test_clip_skip_holds_for_both_prompts_and_their_embeddings(self):
        easy = self.embedding("easy", emb_params=(3, 16))
        toy = dict(emb_params=self.embedding("toy", **{"<cat-toy>": (16,)})["<cat-toy>"])
        expected = reference(self.pipe, [[("red", 0.5), toy]], [[easy, "sea"]], clip_skip=1)
        self.expect_image(self.paint("(red:0.5) toy", "easy sea", clip_skip=1), expected)
        self.expect_image(self.paint("red", ""), reference(self.pipe, [["red"]], [[]]))

    def test_prompts_of_different_lengths_in_every_layout_with_a_controlnet(self):
        net = tiny_models.controlnet(self.pipe)
        net.save_pretrained(self.scratch / "net")
        steered = diffusers.StableDiffusionControlNetPipeline(
            **self.pipe.components, controlnet=net, requires_safety_checker=False
        )
        hint = Image.radial_gradient("L").resize((64, 64)).convert("RGB")
        style = self.embedding("style", emb_params=(2, 16))
        (self.embeddings / "broken.safetensors").write_bytes(b"broken")
        long, long_chunks = f"{words(75)} (sun:1.5) style", [[words(75)], [("sun", 1.5), style]]
        requests = [
            dict(prompt=long, negative_prompt="sea", controlnet="net", control_image=hint),
            dict(prompt=long, negative_prompt="sea"),
            dict(prompt="red", negative_prompt=long),
            dict(prompt=long, negative_prompt="red BREAK sea BREAK sun"),
        ]
        expected = [
            reference(steered, long_chunks, [["sea"]], image=hint),
            reference(self.pipe, long_chunks, [["sea"]]),
            reference(self.pipe, [["red"]], long_chunks),
            reference(self.pipe, long_chunks, [["red"], ["sea"], ["sun"]]),
        ]
        flags = f"{self.flags} --controlnet net={self.scratch / 'net'} --parallel"
        for layout in ["cfg=2,patch=2", "pipeline=2,tensor=2", "sequence=2 --shard-weights"]:
            with self.subTest(layout), self.served(f"{flags} {layout}") as (server, client):
                self.expect_refusal("is damaged", paint, client, "broken")
                with ThreadPoolExecutor(len(requests)) as pool:
                    got = list(pool.map(lambda request: paint(client, **request), requests))
                for result, image in zip(got, expected, strict=True):
                    self.expect_image(result, image)
                self.assertEqual(sum(server.series("tessera_group_restarts_total")), 0)

    def test_displaced_patches_keep_each_length_its_own_stale_values(self):
        flags = "--parallel patch=2 --patch-mode corrected_async_gn"
        with self.served(flags) as (_, client):
            (expected,) = paint(client, "red", "sea", num_inference_steps=8).images
            doubled = paint(client, "red BREAK red", "sea", num_inference_steps=8)
        self.expect_image(doubled, expected)


class WithoutChunks(Prompts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.pipe = z_image()
        saved(cls.pipe, cls.folder)
        cls.serve_with_folders()

    def test_tags_are_applied_and_the_words_alone_are_read(self):
        self.write_lora("wash", "transformer", "attention.to_")
        text = "red hills (at) dawn"
        (expected,) = self.paint(text, loras={"wash": 0.5}, prompt_syntax="plain").images
        self.expect_another_image(self.paint(text, prompt_syntax="plain"), expected)
        self.expect_image(self.paint(r"red hills \(at\) dawn <lora:wash:0.5>"), expected)
        weighted = self.paint(r"(red:1.5) [hills] BREAK \(at\) dawn <lora:wash:0.5>")
        self.expect_image(weighted, expected, "weights, which have no effect")
        (warning,) = self.paint(words(600), prompt_syntax="plain", num_inference_steps=1).warnings
        self.assertRegex(warning, "tokens were cut$")

    def test_counts_tokens(self):
        def length(prompt):
            chat = self.pipe.tokenizer.apply_chat_template(
                [dict(role="user", content=prompt)], tokenize=False, add_generation_prompt=True
            )
            return len(self.pipe.tokenizer(chat).input_ids)

        expected = length("red hills") - length(""), 512 - length("")
        self.assertEqual(self.count("(red:1.5) hills"), expected)


if __name__ == "__main__":
    unittest.main()
