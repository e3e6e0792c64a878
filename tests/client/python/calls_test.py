"""Both clients against a scripted service: requests, retries, cancelling, videos and text."""

import asyncio
import inspect
import io
import os
import pickle
import re
import signal
import sys
import threading
import time
import unittest
from unittest import mock

import checkout
import grpc
import tessera_diffusion as tessera
from fake_service import (
    HANG,
    LOST,
    FakeService,
    image_events,
    overloaded,
    pieces,
    png,
    step,
    summary,
)
from tessera_diffusion import proto

DONE = [*image_events(1), summary()]
TEXT_DONE = proto.CompleteResponse(summary={"ending": proto.ENDING_STOP_STRING, "seed": 3})


def greys(images):
    return [image.getpixel((0, 0))[0] for image in images]


def grey_as_its_seed(request):
    images = [image_events(request.seed + i, i) for i in range(request.count or 1)]
    return [*(event for events in images for event in events), summary()]


class EitherClient:
    """`call(method, ...)` and `stream(...)` go to the service that `serve` started."""

    def serve(self, *scripts, **options):
        self.service = checkout.enter(self, FakeService(*scripts))
        self.client = self.client_class(self.service.address, **options)

    def test_every_field_of_the_requests_can_be_set(self):
        self.serve(DONE, [TEXT_DONE], api_key=" secret\r\n")
        common = dict(model="ink", seed=0, priority="high", request_id="mine")
        named_alike = dict(
            prompt_syntax="webui", hires_scale=1.5, hires_width=24, hires_height=16,
            hires_strength=0.5, hires_steps=4, hires_upscaler="latent-nearest", mask_blur=0,
            invert_mask=True, masked_content="fill", resize="crop", reference_scale=0.5,
        )  # fmt: skip
        self.call(
            "generate", "hügel 🌄", negative_prompt="", num_inference_steps=3, guidance_scale=0,
            guidance_rescale=0.5, clip_skip=1, cache_interval=2, cache_threshold=0.125,
            scheduler="ddim", width=16, height=8, references=[png(5), png(6)],
            num_images_per_prompt=2, num_frames=9, frame_rate=12, image=png(1), mask_image=png(2),
            strength=0.25, loras={"ink": 0.5}, controlnet=["a", "b"],
            control_image=[png(3), png(4)], controlnet_conditioning_scale=2, output_format="webp",
            quality=70, metadata=True, on_preview=print, preview_interval=4,
            denoising_end=0.75, padding_mask_crop=0, control_guidance_start=[0.25, 0.5],
            control_guidance_end=0.75, control_resize="fill", **named_alike, **common,
        )  # fmt: skip
        self.call(
            "complete", "Once", max_new_tokens=5, temperature=0, top_k=4, top_p=0.5,
            stop_strings="end", **common,
        )  # fmt: skip
        common = dict(model="ink", seed=0, priority=proto.PRIORITY_HIGH)
        both = dict(scale=2, end=0.75, resize="fill")
        images = proto.GenerateRequest(
            prompt="hügel 🌄", negative_prompt="", steps=3, guidance=0, guidance_rescale=0.5,
            clip_skip=1, cache_interval=2, cache_threshold=0.125,
            scheduler="ddim", width=16, height=8, count=2, frames=9, frame_rate=12,
            image=png(1), mask=png(2), strength=0.25, loras=[dict(name="ink", scale=0.5)],
            controls=[
                dict(name="a", image=png(3), start=0.25, **both),
                dict(name="b", image=png(4), start=0.5, **both),
            ],
            references=[png(5), png(6)], format="webp", quality=70, metadata=True,
            preview_interval=4, refiner_start=0.75, mask_padding=0, **named_alike, **common,
        )  # fmt: skip
        text = proto.CompleteRequest(
            prompt="Once", max_tokens=5, temperature=0, top_k=4, top_p=0.5, stop=["end"], **common
        )
        self.assertEqual(self.service.requests, [images, text])
        for request in (images, images.controls[0], text):  # Fails when the .proto gains a field.
            given = {field.name for field, _ in request.ListFields()}
            self.assertEqual(given, set(request.DESCRIPTOR.fields_by_name))
        self.assertEqual(self.service.metadata[0]["authorization"], "Bearer secret")
        self.assertEqual(self.service.metadata[0]["x-request-id"], "mine")

    def test_what_is_not_given_is_left_to_the_server(self):
        self.serve(DONE)
        self.call("generate", seed=5, loras="ink")
        expected = proto.GenerateRequest(seed=5, loras=[proto.Lora(name="ink")])
        self.assertEqual(self.service.requests, [expected])

    def test_each_argument_goes_before_its_variable(self):
        other = checkout.enter(self, FakeService(DONE))
        variables = {"TESSERA_SERVER": other.address, "TESSERA_API_KEY": "variable"}
        documented = re.findall(r"\$(TESSERA_\w+)", tessera.Client.__init__.__doc__)
        self.assertCountEqual(documented, variables)  # Fails when the client reads a new one.
        checkout.enter(self, mock.patch.dict(os.environ, variables))
        for key, sent in [("mine", "Bearer mine"), ("", None), (None, "Bearer variable")]:
            self.serve(DONE, api_key=key)
            self.call("generate")
            self.assertEqual(self.service.metadata[0].get("authorization"), sent)
        with self.assertRaisesRegex(tessera.InvalidRequestError, "HOST:PORT"):
            self.client_class("")
        self.assertEqual(other.requests, [])
        self.client = self.client_class()
        self.call("generate")
        self.assertEqual(len(other.requests), 1)

    def test_adapters_and_tokens(self):
        self.serve([proto.TokenCount(tokens=80, capacity=150)])
        self.service.info["ListAdapters"].loras.append("styles/ink")
        self.assertEqual(self.call("list_adapters").loras, ["styles/ink"])
        self.assertEqual(self.call("count_tokens", "sea", prompt_syntax="webui").capacity, 150)
        expected = proto.CountTokensRequest(prompt="sea", prompt_syntax="webui")
        self.assertEqual(self.service.requests, [expected])

    def test_an_unknown_keyword_gets_advice(self):
        self.serve(DONE)
        for method, keyword, advice in [
            ("generate", "generator", "pass seed"),
            ("generate", "steps", "did you mean num_inference_steps"),
            ("generate", "sampler_name", "did you mean scheduler"),
            ("generate", "negativ_prompt", "did you mean negative_prompt"),
            ("generate", "prompt_embeds", "prompt_syntax"),
            ("generate", "zebra", "help"),
            ("complete", "max_tokens", "did you mean max_new_tokens"),
        ]:
            with self.assertRaisesRegex(TypeError, f"{method}.* {keyword}: .*{advice}"):
                self.call(method, **{keyword: 1})
        with self.assertRaisesRegex(TypeError, "did you mean api_key"):
            self.client_class(apikey="a")

    def test_lists_give_each_image_its_prompts_and_its_seed(self):
        self.serve(grey_as_its_seed)
        two = dict(prompt=["a", "b"], num_images_per_prompt=2)
        for arguments, sent, seeds in [
            (two | dict(seed=10, negative_prompt="x"), "ax bx", [10, 11, 12, 13]),
            (two | dict(seed=[9, 1, 5, 3], negative_prompt=("x", None)), "ax ax b b", [9, 1, 5, 3]),
            (dict(prompt="a", seed=range(5, 2, -1)), "a a a", [5, 4, 3]),
            (dict(prompt=["a"], seed=[4]), "a", [4]),
        ]:
            self.service.requests.clear()
            result = self.call("generate", **arguments, image=io.BytesIO(png(0)), concurrency=1)
            requests = self.service.requests
            self.assertEqual([r.prompt + r.negative_prompt for r in requests], sent.split())
            self.assertEqual({request.image for request in requests}, {png(0)})
            self.assertEqual(greys(result.images), seeds)
            self.assertEqual([picture.index for picture in result.pictures], [*range(len(seeds))])
        for arguments in (dict(seed=[1, 2]), dict(negative_prompt=["x"])):
            with self.assertRaisesRegex(tessera.InvalidRequestError, next(iter(arguments))):
                self.call("generate", **two, **arguments)

    def test_a_list_is_open_all_at_once_and_comes_back_in_order(self):
        together, seen = threading.Barrier(3), [threading.Event() for _ in range(4)]
        seen[3].set()

        def last_first(request):
            together.wait(30)
            seen[request.seed + 1].wait(30)
            progress = proto.GenerateResponse(progress=dict(completed_steps=4, total_steps=4))
            return [progress, *grey_as_its_seed(request)]

        def on_picture(picture):
            order.append((picture.index, threading.current_thread()))
            seen[picture.index].set()

        self.serve(last_first)
        order, steps = [], []
        result = self.call(
            "generate",
            ["a", "b", "c"],
            seed=0,
            on_picture=on_picture,
            on_progress=lambda p: steps.append((p.completed_steps, p.total_steps)),
        )
        self.assertEqual(order, [(index, threading.current_thread()) for index in (2, 1, 0)])
        self.assertEqual((greys(result.images), steps), ([0, 1, 2], [(4, 12), (8, 12), (12, 12)]))

    def test_a_failure_ends_the_list_and_keeps_what_was_made(self):
        hanging = threading.Event()

        def answer(request):
            if request.prompt == "slow":
                hanging.set()
                return [HANG]
            hanging.wait(30)
            refusal = (grpc.StatusCode.INVALID_ARGUMENT, "no such LoRA", b"")
            return [refusal] if request.prompt == "bad" else DONE

        self.serve(answer)
        with self.assertRaisesRegex(tessera.InvalidRequestError, "no such LoRA.*'bad'") as caught:
            self.call("generate", ["slow", "good", "bad", "never"], concurrency=2)
        self.assertTrue(self.service.cancelled.wait(30))
        self.assertEqual([picture.index for picture in caught.exception.pictures], [1])
        self.assertEqual(len(self.service.requests), 3)

    def test_a_list_waits_out_overload_while_it_gets_on(self):
        first_is_done = threading.Event()

        def answer(request):
            if request.prompt == "first":
                return Slowly([*step(1)] * 8 + DONE)
            return DONE if first_is_done.is_set() else [overloaded(0.05)]

        class Slowly(list):
            def __iter__(self):
                for message in super().__iter__():
                    time.sleep(0.08)
                    yield message
                first_is_done.set()

        self.serve(answer, retry_for=1)
        with mock.patch("tessera_diffusion._tries._LONGEST_PAUSE", 0.1):
            self.assertEqual(len(self.call("generate", ["first", "second"]).images), 2)

    def test_approximations_are_shown(self):
        names = ["wire=int8", "quantize=fp8"]
        text = proto.CompleteResponse(summary={"approximations": names})
        self.serve([*image_events(1), summary(approximations=names)], [text], DONE)
        self.assertEqual(self.call("generate").approximations, names)
        self.assertEqual(self.call("complete").approximations, names)
        self.assertEqual(self.call("generate").approximations, [])

    def test_a_bad_argument_is_named_and_nothing_is_sent(self):
        self.serve(DONE)
        for name, value in [
            ("prompt", ["a", 2]), ("prompt", []), ("prompt", ["a", None]), ("prompt", {"a", "b"}),
            ("seed", []), ("seed", [1, -1]), ("concurrency", 0), ("control_guidance_end", [1]),
            ("image", io.StringIO("a")), ("prompt", "\ud800"), ("num_inference_steps", 2.5),
            ("guidance_scale", "high"), ("seed", -1), ("width", 2**40), ("priority", "urgent"),
            ("loras", [("ink", 1)]), ("control_image", png(0)), ("request_id", "a\nb"),
            ("image", "missing.png"), ("image", b""), ("mask_image", 3), ("references", [None]),
        ]:  # fmt: skip
            with self.subTest(name), self.assertRaisesRegex(tessera.InvalidRequestError, name):
                self.call("generate", **{name: value})
        self.assertEqual(self.service.requests, [])

    def test_another_try_repeats_the_seed_and_shows_nothing_twice(self):
        unknown_event = b"\x7a\x00"
        first = [*step(1), *step(2), *image_events(20, index=1), *image_events(99)[:2], LOST]
        second = [
            *step(1),
            *step(3),
            *image_events(99, index=1),
            unknown_event,
            *image_events(10),
            summary(),
        ]
        self.serve(first, [LOST], second)
        steps, previews, images = [], [], []
        with self.assertLogs("tessera_diffusion") as logs:
            result = self.call(
                "generate",
                on_progress=lambda progress: steps.append(progress.completed_steps),
                on_preview=lambda preview: previews.append(preview.completed_steps),
                on_picture=lambda made: images.append(made.index),
            )
        self.assertEqual((steps, previews, images), ([1, 2, 3], [1, 2, 3], [1, 0]))
        self.assertEqual((greys(result.images), result.seeds), ([10, 20], [7, 8]))
        self.assertTrue(self.service.requests[0].HasField("seed"))
        self.assertEqual(self.service.requests, self.service.requests[:1] * 3)
        self.assertEqual(len(logs.output), 1)
        self.assertEqual(pickle.loads(pickle.dumps(result)).settings, result.settings)

    def test_clips_keep_their_order_through_another_try(self):
        video = [[m for f in range(3) for m in image_events(10 * i + f, i, f)] for i in range(2)]
        self.serve([*video[1], *video[0][:4], LOST], [*video[0], *video[1], summary(frames=3)])
        seen = []
        with self.assertLogs("tessera_diffusion"):
            result = self.call("generate", on_picture=lambda made: seen.append(made.image))
        self.assertEqual(greys(seen), [10, 11, 12, 0, 1, 2])
        self.assertEqual([greys(frames) for frames in result.frames], [[0, 1, 2], [10, 11, 12]])

    def test_text_goes_on_where_it_was_cut(self):
        whole = [*pieces("a", "", "é", "a"), TEXT_DONE]
        self.serve([*whole[:3], LOST], [*whole[:1], LOST], whole)
        with self.assertLogs("tessera_diffusion"):
            self.assertEqual(self.stream("Once"), ["a", "é", "a"])
        self.assertEqual(self.service.requests, self.service.requests[:1] * 3)
        result = self.call("complete")
        self.assertEqual((result.text, result.ending, result.seed), ("aéa", "stop_string", 3))
        self.assertEqual(len(result.tokens), 4)

    def test_two_different_texts_are_not_spliced(self):
        self.serve([*pieces("a"), LOST], [*pieces("b", "c"), TEXT_DONE])
        with (
            self.assertLogs("tessera_diffusion"),
            self.assertRaises(tessera.TesseraError) as caught,
        ):
            self.stream()
        self.assertEqual(caught.exception.code, "ABORTED")

    def test_overload_is_waited_out_as_the_server_advises(self):
        self.serve([overloaded(0.3)], DONE)
        start = time.monotonic()
        with self.assertLogs("tessera_diffusion"):
            self.call("generate")
        self.assertGreaterEqual(time.monotonic() - start, 0.3)

    def test_each_failure_has_its_class_and_is_final(self):
        for script, options, kind in [
            ([overloaded(60.5)], {}, tessera.OverloadedError),
            ([LOST], {"retry_for": 0}, tessera.UnavailableError),
            ([(grpc.StatusCode.RESOURCE_EXHAUSTED, "big", b"")], {}, tessera.TooLargeError),
            ([(grpc.StatusCode.INTERNAL, "not finite", b"")], {}, tessera.TesseraError),
            (image_events(0), {}, tessera.TesseraError),
        ]:
            with self.subTest(kind), self.assertRaises(tessera.TesseraError) as caught:
                self.serve(script, **options)
                self.call("generate")
            error = pickle.loads(pickle.dumps(caught.exception))
            self.assertEqual((type(error), len(self.service.requests)), (kind, 1))
            self.assertEqual(getattr(error, "retry_after", 60.5), 60.5)

    def test_retries_end(self):
        for options in ({"retry_for": 0.2}, {"retry_for": 1e9, "timeout": 0.2}):
            self.serve([LOST], **options)
            with self.assertRaises((tessera.UnavailableError, tessera.DeadlineExceededError)):
                self.call("generate")

    def test_a_deadline_ends_the_call(self):
        for prompt in ("a", ["a", "b"]):
            self.serve([HANG], timeout=600)
            with self.assertRaises(tessera.DeadlineExceededError):
                self.call("generate", prompt, timeout=0.1)

    def test_a_huge_timeout_is_none(self):
        self.serve(DONE, timeout=sys.maxsize)
        self.assertEqual(greys(self.call("generate").images), [1])

    def test_a_callback_that_raises_cancels_the_request(self):
        def refuse(progress):
            raise grpc.RpcError("the callback's own")

        for prompt in ("a", ["a", "b"]):
            self.serve([*step(1), HANG])
            with self.assertRaisesRegex(grpc.RpcError, "the callback's own"):
                self.call("generate", prompt, on_progress=refuse)
            self.assertTrue(self.service.cancelled.wait(30))

    def test_ctrl_c_cancels_the_request(self):
        def interrupt(progress):
            if progress.completed_steps == len(prompts):
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, previous)
        for prompts in (["a"], ["a", "b"]):
            self.serve([*step(1), HANG])
            with self.assertRaises(KeyboardInterrupt):
                self.call("generate", prompts, on_progress=interrupt)
            self.assertTrue(self.service.cancelled.wait(30))

    def test_help_shows_the_arguments(self):
        self.serve(DONE)
        parameters = list(inspect.signature(self.client.generate).parameters)
        self.assertEqual(parameters[:2], ["prompt", "negative_prompt"])
        self.assertIn("diffusers", self.client.generate.__doc__)


class Blocking(EitherClient, unittest.TestCase):
    client_class = tessera.Client

    def call(self, method, *args, **kwargs):
        return getattr(self.client, method)(*args, **kwargs)

    def stream(self, *args):
        return list(self.client.complete_stream(*args))

    def test_leaving_a_stream_cancels_it(self):
        self.serve([*pieces("a"), HANG])
        for _ in self.client.complete_stream():
            break
        self.assertTrue(self.service.cancelled.wait(30))


class Asyncio(EitherClient, unittest.TestCase):
    """Each call has a loop of its own, as in a program that uses asyncio.run twice."""

    client_class = tessera.AsyncClient

    def call(self, method, *args, **kwargs):
        return asyncio.run(getattr(self.client, method)(*args, **kwargs))

    def stream(self, *args):
        async def collect():
            return [text async for text in self.client.complete_stream(*args)]

        return asyncio.run(collect())

    def test_cancelling_the_task_cancels_the_request(self):
        async def cancel(prompt):
            started = asyncio.Queue()
            async with self.client:
                task = asyncio.create_task(self.client.generate(prompt, on_progress=started.put))
                await started.get()
                task.cancel()
                with self.assertRaises(asyncio.CancelledError):
                    await task
                self.assertTrue(await asyncio.to_thread(self.service.cancelled.wait, 30))

        for prompt in ("a", ["a", "b"]):
            self.serve([*step(1), HANG])
            asyncio.run(cancel(prompt))


if __name__ == "__main__":
    unittest.main()
