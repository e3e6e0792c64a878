"""The JSON routes, the page, and the Images API through OpenAI's own package."""

import base64
import json
import re
import unittest

from frontends import (
    ENDLESS,
    QUICK,
    FrontendTest,
    Image,
    events_of,
    eventually,
    file_of,
    image_of,
    openai,
)

SETTINGS = {"seed": 5, "num_inference_steps": 3, "guidance_scale": 2.5, "negative_prompt": "sea"}
FLAGS = "--prompt 'rød sky' --seed 5 --steps 3 --guidance 2.5 --negative-prompt sea"
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}


def part(name, value):
    return b'--cut\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (name, value)


def metadata_of(image):
    """As web UIs read it."""
    if image.format == "PNG":
        return image.text["parameters"]
    comment = image.getexif().get_ifd(0x8769)[0x9286]
    return comment.removeprefix(b"UNICODE\0").decode("utf-16-be")


class Ranks(FrontendTest):
    flags = "--parallel cfg=2 --quantize fp8"

    def test_approximations_are_named(self):
        *_, last = events_of(self.call("/api/generate", QUICK))
        self.assertEqual(last["summary"]["settings"]["approximations"], ["quantize=fp8"])
        reply = self.client.images.generate(prompt="", size="32x32", extra_body=SETTINGS)
        self.assertEqual(reply.approximations, ["quantize=fp8"])
        events = self.client.images.generate(
            prompt="", size="32x32", n=2, stream=True, extra_body=SETTINGS
        )
        self.assertEqual([event.approximations for event in events], [["quantize=fp8"]] * 2)

    def test_cluster_has_places_and_load(self):
        self.send("/api/generate", ENDLESS)
        eventually(lambda: all(0.1 < each["load"] <= 1 for each in self.cluster()["workers"]))
        self.assertEqual(
            [worker["place"] for worker in self.cluster()["workers"]],
            [{"cfg": cfg, "pipeline": 0, "patch": 0, "sequence": 0, "tensor": 0} for cfg in (0, 1)],
        )


class Api(FrontendTest):
    """One worker, since several may finish previews out of order, and late ones are dropped."""

    def generate(self, **more):
        asked = {"prompt": "rød sky", "size": "64x32", "extra_body": SETTINGS}
        return self.client.images.generate(**asked | more)

    def edit(self, image, **more):
        extra = SETTINGS | {"strength": 0.7}
        return self.client.images.edit(image=image, prompt="rød sky", extra_body=extra, **more)

    def assert_as_grpc(self, text, flags):
        expected = self.server.generate(f"{FLAGS} {flags}")
        self.assertEqual(image_of(text).size, expected.size)
        self.assertEqual(image_of(text).tobytes(), expected.tobytes())

    def saved(self, image, name):
        image.save(self.server.scratch / name)
        return self.server.scratch / name

    def test_json_stream_has_grpcs_image(self):
        request = {"prompt": "rød sky", "seed": "5", "steps": 3, "guidance": 2.5}
        request |= {"negativePrompt": "sea", "width": 64, "height": 32, "previewInterval": 1}
        body = json.dumps(request, ensure_ascii=False).encode("utf-8-sig")
        reply = self.call("/api/generate", body, {"X-Request-Id": "mine"})
        self.assertEqual(reply.headers["Content-Type"], "text/event-stream")
        self.assertEqual(reply.headers["X-Request-Id"], "mine")
        last = {kind: body for event in events_of(reply) for kind, body in event.items()}
        self.assertEqual(last.keys(), {"progress", "preview", "image", "chunk", "summary"})
        self.assertEqual((last["image"]["index"], last["summary"]["requestId"]), (0, "mine"))
        self.assert_as_grpc(last["chunk"]["data"], "--size 64x32")

    def test_page_is_confined(self):
        reply = self.call("/?from=elsewhere")
        self.assertIn(b"<html", reply.read())
        self.assertIn("default-src 'self';", reply.headers["Content-Security-Policy"])
        self.assertNotIn("unsafe", reply.headers["Content-Security-Policy"])
        self.assertEqual(reply.headers["X-Content-Type-Options"], "nosniff")
        self.assert_refused(self.call("/../README.md"), 404, "no route")

    def test_models(self):
        name = json.load(self.call("/api/model"))["name"]
        self.assertEqual([model.id for model in self.client.models.list()], [name])
        self.assertEqual(self.client.models.retrieve(name).object, "model")
        with self.assertRaisesRegex(openai.NotFoundError, f"has only {name}"):
            self.client.models.retrieve("another")

    def test_another_model_is_not_answered_by_this_one(self):
        start = file_of(Image.new("RGB", (32, 32)))
        for ask in (self.generate, lambda **more: self.edit(start, **more)):
            with self.assertRaisesRegex(openai.NotFoundError, '"flux".* only postcard') as caught:
                ask(model="flux")
            self.assertEqual(caught.exception.param, "model")
        self.assertEqual(self.server.series('tessera_requests_total.*outcome="failed"'), [0])
        expected = self.generate().data[0].b64_json
        for more in (
            {"model": ""},
            {"model": "gpt-image-1"},
            {"model": "dall-e-2", "response_format": "b64_json"},
        ):
            self.assertEqual(self.generate(**more).data[0].b64_json, expected)
        url = self.generate(model="dall-e-3").data[0].url
        self.assertEqual(url, f"data:image/png;base64,{expected}")

    def test_metadata_only_when_asked_for(self):
        settings = (
            "Steps: 3, Sampler: Euler, Schedule type: Uniform, CFG scale: 2.5, Seed: 5, "
            "Size: 64x32, Model: postcard, RNG: CPU, Prompt syntax: plain"
        )
        for kind in ("png", "jpeg", "webp"):
            with self.subTest(kind):
                plain = image_of(self.generate(output_format=kind).data[0].b64_json)
                self.assertEqual(plain.info.keys() & {"parameters", "exif"}, set())
                asking = {"output_format": kind, "extra_body": SETTINGS | {"metadata": True}}
                marked = image_of(self.generate(prompt="rød 🐈", **asking).data[0].b64_json)
                self.assertEqual(metadata_of(marked), f"rød 🐈\nNegative prompt: sea\n{settings}")
                asking["extra_body"] |= {"negative_prompt": "b" * 32000}
                marked = image_of(self.generate(prompt="a" * 32000, **asking).data[0].b64_json)
                self.assertTrue(metadata_of(marked).endswith(f"bbb\n{settings}"))
        (chunk,) = (
            each for each in events_of(self.call("/api/generate", QUICK)) if "chunk" in each
        )
        self.assertEqual(image_of(chunk["chunk"]["data"]).text, {})

    def test_step_cache_is_named(self):
        for interval, names in ((1, []), (2, ["cache-interval=2"])):
            *_, last = events_of(self.call("/api/generate", QUICK | {"cacheInterval": interval}))
            self.assertEqual(last["summary"]["settings"]["approximations"], names)

    def test_fields_that_openai_lacks_go_by_their_own_names(self):
        plain = self.generate().data[0].b64_json
        for name, value in [
            ("guidance_rescale", 0.7),
            ("clip_skip", 1),
            ("scheduler", "ddim"),
            ("cache_interval", 2),
        ]:
            with self.subTest(name):
                reply = self.generate(extra_body=SETTINGS | {name: value, "priority": "high"})
                self.assertNotEqual(reply.data[0].b64_json, plain)
                flag = f"--{name.replace('_', '-')} {value}"
                self.assert_as_grpc(reply.data[0].b64_json, f"--size 64x32 {flag}")
                named = ["cache-interval=2"] if name == "cache_interval" else []
                self.assertEqual(reply.approximations, named)

    def test_lists_in_a_form(self):
        loras = [{"name": "ink", "scale": 0.5}]
        with self.assertRaisesRegex(openai.BadRequestError, "--lora-dir"):
            self.generate(extra_body={"loras": loras})
        file = file_of(Image.new("RGB", (32, 32)))
        for text, words in [
            (json.dumps(loras), "--lora-dir"),
            ('[{"name": ', "loras.*JSON"),
            ('[{"scal": 1}]', "JSON.*scal"),
            ([{"name": "ink", "scal": 1}], "loras: .*did you mean scale"),
            ([{"name": "ink"}, {"name": "oil", "scale": 1}], "give the list as JSON"),
            (["ink"], r"must be written as loras\[0\]\[FIELD\]"),
            (loras, "--lora-dir"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(openai.BadRequestError, words):
                self.client.images.edit(image=file, prompt="", extra_body={"loras": text})

    def test_unknown_fields_get_a_suggestion(self):
        api, v1 = "/api/generate", "/v1/images/generations"
        for path, body, name in [
            (api, {"promt": ""}, "prompt"),
            (api, {"negativPrompt": ""}, "negativePrompt"),
            (api, {"negativ_prompt": ""}, "negative_prompt"),
            (api, {"num_inference_steps": 1}, "steps"),
            (api, {"cfgScale": 1}, "guidance"),
            (api, {"padding_mask_crop": 1}, "mask_padding"),
            (api, {"loras": [{"name": "ink"}, {"weight": 1}]}, "scale"),
            ("/api/complete", {"max_new_tokens": 1}, "max_tokens"),
            (v1, {"promt": ""}, "prompt"),
            (v1, {"prompt": "", "steps": 1}, "num_inference_steps"),
            (v1, {"prompt": "", "width": 64}, "size"),
            (v1, {"prompt": "", "sampler_name": "Euler"}, "scheduler"),
            (v1, {"prompt": "", "lora": [{"name": "ink"}]}, "loras"),
            (v1, {"prompt": "", "controls": [{"guidance_end": 1}]}, "end"),
        ]:
            with self.subTest(path, body=body):
                self.assert_refused(self.call(path, body), 400, f"(did you mean {name}?)")
        for path in (api, v1):
            error = json.load(self.call(path, {"prompt": "", "x" * 10**5: 1}))["error"]
            self.assertRegex(error["message"], r'unknown \w+ "x{40}"$')
        self.assert_refused(self.call(v1, {"prompt": "", "image": ""}), 400, "/v1/images/edits")

    def test_a_photo_is_edited_at_the_models_pixel_count(self):
        """The model's is 256x256."""
        turned = Image.Exif()
        turned[0x0112] = 6
        photo = file_of(Image.new("RGB", (1000, 750), "teal"), "JPEG", exif=turned)
        hole = file_of(Image.new("RGBA", (8, 8)))
        quick = {"num_inference_steps": 1, "strength": 1, "guidance_scale": 1}
        for expected, image, more in [
            ("216x288", photo, {}),
            ("216x288", photo, {"mask": hole}),
            ("64x32", photo, {"size": "64x32"}),
            ("384x256", file_of(Image.new("RGB", (384, 256))), {}),
        ]:
            reply = self.client.images.edit(image=image, prompt="", extra_body=quick, **more)
            self.assertEqual(reply.size, expected)

    def test_generations_are_grpcs(self):
        reply = self.generate(model="postcard", quality="high", user="me", n=None)
        self.assertEqual((reply.size, reply.output_format, reply.warnings), ("64x32", "png", []))
        self.assert_as_grpc(reply.data[0].b64_json, "--size 64x32")

    def test_count_formats_urls_and_auto(self):
        sizes = []
        for level in (0, 100):
            reply = self.generate(
                n=2, output_format="jpeg", output_compression=level, response_format="url"
            )
            self.assertEqual([entry.seed for entry in reply.data], [5, 6])
            text = reply.data[1].url.removeprefix("data:image/jpeg;base64,")
            self.assertEqual(image_of(text).format, "JPEG")
            sizes.append(len(text))
        self.assertLess(*sizes)
        reply = self.generate(
            prompt="hill " * 99, size="auto", extra_body={"num_inference_steps": 1}
        )
        self.assertEqual(image_of(reply.data[0].b64_json).size, (256, 256))
        self.assertTrue(reply.warnings)

    def test_streams(self):
        steps = SETTINGS | {"num_inference_steps": 6}
        events = list(self.generate(stream=True, partial_images=2, n=2, extra_body=steps))
        for index in (0, 1):
            *partial, done = [event for event in events if event.index == index]
            self.assertEqual([event.partial_image_index for event in partial], [0, 1])
            for event in partial:
                openai.types.ImageGenPartialImageEvent.model_validate(event.to_dict())
                self.assertEqual(event.size, "{}x{}".format(*image_of(event.b64_json).size))
            openai.types.ImageGenCompletedEvent.model_validate(done.to_dict())
            self.assertEqual((done.seed, image_of(done.b64_json).size), (5 + index, (64, 32)))
        edited = self.edit(file_of(Image.new("RGB", (32, 32))), stream=True, partial_images=1)
        self.assertEqual(
            [event.type for event in edited], ["image_edit.partial_image", "image_edit.completed"]
        )

    def test_edits_paint_what_is_transparent(self):
        start = Image.radial_gradient("L").resize((64, 32)).convert("RGB")
        white = Image.new("L", start.size)
        white.paste(255, (0, 0, 24, 32))
        alpha = white.point(lambda grey: 255 - grey)
        flags = f"--strength 0.7 --image {self.saved(start, 'start.png')}"
        self.assert_as_grpc(self.edit(file_of(start)).data[0].b64_json, flags)

        masked = f"--mask {self.saved(white, 'mask.png')}"
        mask = Image.new("RGB", start.size, "teal")
        mask.putalpha(alpha)
        reply = self.edit([("a.png", file_of(start), "image/png")], mask=file_of(mask))
        self.assert_as_grpc(reply.data[0].b64_json, f"{flags} {masked}")

        start.putalpha(alpha)
        flags = f"--strength 0.7 --image {self.saved(start, 'start.png')}"
        self.assert_as_grpc(self.edit(file_of(start)).data[0].b64_json, f"{flags} {masked}")

    def test_bad_edits(self):
        file = file_of(Image.new("RGB", (8, 8)))
        for words, image, more in [
            ("mask: has no transparent part", file, {"mask": file}),
            ("mask: the file is empty", file, {"mask": b""}),
            ("image: GIF files", b"GIF89a", {}),
            ("more than one", [file, file], {}),
        ]:
            with self.subTest(words), self.assertRaisesRegex(openai.BadRequestError, words):
                self.edit(image, **more)

    def test_errors_use_the_callers_names(self):
        for name, value in [
            ("n", 0), ("n", 1.5), ("num_inference_steps", 1001), ("guidance_scale", -1),
            ("guidance_scale", "nan"), ("seed", -1), ("size", "65x64"), ("size", "large"),
            ("output_format", "gif"), ("output_compression", 101), ("partial_images", 4),
            ("background", "transparent"), ("prompt", None), ("prompt", "a" * 40000),
            ("guidance_rescale", 2), ("cache_interval", "often"), ("priority", "urgent"),
            ("loras", [{"nmae": "ink"}]),
        ]:  # fmt: skip
            with self.subTest(name), self.assertRaises(openai.BadRequestError) as caught:
                self.generate(stream=True, extra_body={name: value})
            self.assertEqual(caught.exception.param, name)
            self.assertRegex(caught.exception.body["message"], f"^{name}[ :]")

    def test_forms_as_other_clients_write_them(self):
        file = file_of(Image.linear_gradient("L").resize((32, 32)))
        fields = {"prompt": "rød sky", "strength": 0.7, "user": ""} | SETTINGS
        form = b"".join(part(name.encode(), str(value).encode()) for name, value in fields.items())
        form += b'--cut\r\ncontent-disposition: form-data; name="image"; filename="a.png"\r\n'
        form += b"Content-Type: image/png\r\n\r\n%s\r\n--cut--\r\n" % file
        unquoted = form.replace(b'"a.png"', b"a.png; filename*=utf-8''a.png")
        unquoted = re.sub(rb'name="(\w+)"', rb"name=\1", unquoted)
        expected = self.edit(file).data[0].b64_json
        for style, parameters, body in [
            (".NET", 'boundary="cut"', unquoted),
            ("charset last", "boundary=cut; charset=UTF-8", form),
            ("charset first", "charset=UTF-8;BOUNDARY=cut", form),
            ("Android", "boundary=*****", form.replace(b"--cut", b"--*****")),
            ("Java", "boundary====1===", form.replace(b"--cut", b"--===1===")),
            ("no last line end", "boundary=cut", form.removesuffix(b"\r\n")),
            ("text around", "boundary=cut", b"before\r\n" + form + b"after"),
            ("file name", "boundary=cut", form.replace(b"a.png", 'ø; name=\\"b\\".png'.encode())),
        ]:
            with self.subTest(style):
                headers = {"Content-Type": f"multipart/form-data; {parameters}"}
                reply = json.load(self.call("/v1/images/edits", body, headers))
                self.assertNotIn("error", reply)
                self.assertEqual(reply["data"][0]["b64_json"], expected)

    def test_malformed_bodies(self):
        generations, edits = "/v1/images/generations", "/v1/images/edits"
        for path, body, headers, words in [
            ("/api/complete", b'{"steps": 1}', None, "CompleteRequest in JSON"),
            ("/api/generate", b"{", None, "GenerateRequest in JSON"),
            ("/api/generate", b"", None, "GenerateRequest in JSON"),
            ("/api/generate", b'{"prompt": "\xff"}', None, "GenerateRequest in JSON"),
            ("/api/generate", b'{"promt": ""}', None, "promt"),
            ("/api/generate", b'{"steps": 0}', None, "steps 0"),
            ("/api/generate", {"image": base64.b64encode(bytes(10**5)).decode()}, None, "image: "),
            (generations, b'{"prompt": "\xff"}', None, "not JSON"),
            (generations, b'{"n": 1e999}', None, "not JSON"),
            (generations, b"[" * 10**4 + b"]" * 10**4, None, "JSON object"),
            (generations, {"prompt": "", "steps": 3}, None, 'unknown parameter "steps"'),
            (generations, {"prompt": ["a"]}, None, "must not be a list"),
            (edits, {"prompt": ""}, None, "multipart/form-data"),
            (edits, b"text", {"Content-Type": "multipart/form-data"}, "boundary"),
            (edits, b"text", {"Content-Type": FORM["Content-Type"] + "t" * 68}, "1 to 70"),
            (edits, b"text", FORM, "boundary"),
            (edits, part(b"prompt", b"") + part(b"image", b"cut short"), FORM, "not whole"),
            (edits, part(b"prompt", b"") + b"--cut--\r\n", FORM, "image: give"),
            (edits, part(b"prompt", b"\xff") + b"--cut--\r\n", FORM, "UTF-8"),
            (edits, part(b"prompt", b"") * 2 + b"--cut--", FORM, 'more than one "prompt"'),
            (edits, b"--cut\r\nA: b\r\n\r\n\r\n--cut--", FORM, "must name its part"),
            (edits, b"--cut\r\nA b\r\n\r\n\r\n--cut--", FORM, "malformed header"),
            (edits, b"--cut\r\n" + b"A:\r\n" * 10**6 + b"\r\n\r\n--cut--", FORM, "at most 16384"),
            (
                edits,
                b"".join(part(b"%d" % i, b"") for i in range(65)) + b"--cut--",
                FORM,
                "at most 64",
            ),
        ]:
            with self.subTest(words, body=repr(body)[:60]):
                self.assert_refused(self.call(path, body, headers), 400, words)

    def test_other_sites_cannot_drive_it(self):
        rebound = {"Host": "site.example", "Origin": "http://site.example"}
        for headers in [
            {"Origin": "http://site.example"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
            rebound | {"Sec-Fetch-Site": "same-origin"},
        ]:
            for path in ("/api/generate", "/v1/images/generations", "/v1/images/edits"):
                self.assert_refused(self.call(path, QUICK, headers), 403, "--api-keys-file")
        self.assert_refused(self.call("/api/cluster", None, rebound), 403, "localhost")
        self.assertEqual(self.call("/healthz", None, rebound).status, 200)
        for host in (self.server.http, "LOCALHOST:80", "localhost", "[::1]:80"):
            reply = self.call("/api/generate", QUICK, {"Host": host, "Origin": f"http://{host}"})
            self.assertIn("summary", list(events_of(reply))[-1])


if __name__ == "__main__":
    unittest.main()
