"""Images on their way to the server, and results on their way to files and notebooks."""

import base64
import io
import re
import resource
import tempfile
import unittest
from pathlib import Path

import checkout
import tessera_diffusion as tessera
from fake_service import FakeService, image_events, png, summary
from PIL import Image, ImageSequence, PngImagePlugin


def generate(script, **arguments):
    with FakeService(script) as service, tessera.Client(service.address) as client:
        return client.generate(**arguments), service.requests[0]


def uploaded(image, **arguments):
    _, request = generate([summary()], image=image, **arguments)
    return Image.open(io.BytesIO(request.image))


def as_file(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


class Uploads(unittest.TestCase):
    def test_a_phone_photo_is_upright(self):
        photo = Image.open(checkout.ROOT / "tests/data/images/orientation-6.jpg")
        sent = uploaded(photo)
        self.assertEqual(sent.tobytes(), photo.transpose(Image.Transpose.ROTATE_270).tobytes())
        self.assertFalse(sent.getexif())

    def test_modes_that_png_lacks_keep_their_look(self):
        clear_red = Image.new("RGBA", (2, 2), (255, 0, 0, 51))
        for image, pixel in [
            (Image.frombytes("I;16L", (1, 1), b"\x34\x12"), 0x1234),
            (Image.frombytes("I;16B", (1, 1), b"\x12\x34"), 0x1234),
            (Image.new("CMYK", (2, 2), (0, 255, 255, 0)), (255, 0, 0)),
            (Image.new("HSV", (2, 2), (0, 255, 255)), (255, 0, 0)),
            (clear_red.convert("RGBa"), (255, 0, 0, 51)),
            (Image.new("La", (2, 2), (51, 51)), (255, 51)),
        ]:
            with self.subTest(image.mode):
                self.assertEqual(uploaded(image).getpixel((0, 0)), pixel)

    def test_a_mode_with_no_fixed_white_is_refused(self):
        with self.assertRaisesRegex(tessera.InvalidRequestError, "image: mode F"):
            uploaded(Image.new("F", (2, 2), 0.5))

    def test_formats_that_the_server_lacks_are_converted(self):
        for kind in ("BMP", "GIF", "TIFF"):
            sent = uploaded(as_file(Image.new("RGB", (2, 2), "red"), kind))
            self.assertEqual(sent.format, "PNG")
            self.assertEqual(sent.convert("RGB").getpixel((0, 0)), (255, 0, 0))

    def test_a_large_image_travels_at_the_size_asked_for(self):
        self.assertEqual(uploaded(Image.new("RGB", (400, 300)), width=16, height=8).size, (16, 8))

    def test_it_travels_whole_if_the_server_does_more_than_stretch_it(self):
        large, size = Image.new("RGB", (400, 300)), dict(width=16, height=8)
        for more in (dict(resize="crop"), dict(padding_mask_crop=0), dict(hires_scale=2)):
            self.assertEqual(uploaded(large, **size, **more).size, large.size)
        controls = dict(controlnet=["a", "b"], control_image=[large, large])
        _, request = generate([summary()], **size, **controls, control_resize=["fill", None])
        sizes = [Image.open(io.BytesIO(control.image)).size for control in request.controls]
        self.assertEqual(sizes, [large.size, (16, 8)])

    def test_a_file_object_is_read_whole_and_left_open(self):
        class Download:
            def read(self):
                return png(9)

        with tempfile.SpooledTemporaryFile() as file:
            file.write(png(9))
            _, request = generate(
                [summary()],
                image=file,
                mask_image=file,
                ip_adapter_image=[Download(), bytearray(png(9))],
                controlnet="a",
                control_image=io.BytesIO(png(9)),
            )
            self.assertFalse(file.closed)
        sent = [request.image, request.mask, *request.references, request.controls[0].image]
        self.assertEqual(sent, [png(9)] * 5)
        with self.assertRaisesRegex(tessera.InvalidRequestError, "image: .*closed"):
            uploaded(file)

    def test_a_reference_is_scaled_as_the_server_would_and_to_no_other_size(self):
        images = [Image.new("RGB", (1500, 1000)), Image.new("RGB", (131, 97))]
        _, request = generate([summary()], references=images, width=16, height=16)
        sizes = [Image.open(io.BytesIO(file)).size for file in request.references]
        self.assertEqual(sizes, [(1254, 836), (131, 97)])


class Saving(unittest.TestCase):
    def setUp(self):
        self.folder = Path(checkout.enter(self, tempfile.TemporaryDirectory()))

    def test_several_images_are_numbered_and_keep_the_servers_bytes(self):
        result, _ = generate([*image_events(10), *image_events(20, index=1), summary()])
        paths = result.save(self.folder / "ü 100%.PNG")
        self.assertEqual([path.name for path in paths], ["ü 100%-000.PNG", "ü 100%-001.PNG"])
        self.assertEqual([path.read_bytes() for path in paths], [png(10), png(20)])
        self.assertEqual(result.save(self.folder / "a.jpg")[1].read_bytes()[:2], b"\xff\xd8")
        self.assertEqual(result._repr_html_().count("data:image/png;base64,"), 2)
        with self.assertRaisesRegex(AttributeError, "`images`"):
            _ = result.frames

    def test_a_file_is_replaced_only_by_a_whole_one(self):
        result, _ = generate([*image_events(10), summary()])
        old, link = self.folder / "old.png", self.folder / "link.png"
        old.write_bytes(b"old")
        old.chmod(0o600)
        link.symlink_to(old)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
        try:
            with self.assertRaisesRegex(OSError, "link.png"):
                result.save(link)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        self.assertEqual(old.read_bytes(), b"old")
        result.save(link)
        self.assertEqual((old.read_bytes(), old.stat().st_mode & 0o777), (png(10), 0o600))
        self.assertEqual(sorted(self.folder.iterdir()), [link, old])

    def test_metadata_lasts_through_a_change_of_format(self):
        def converted(file, mime_type, name):
            result, _ = generate([*image_events(0, file=file, mime_type=mime_type), summary()])
            return result.save(self.folder / name)[0].read_bytes()

        def with_text(text):
            chunks = PngImagePlugin.PngInfo()
            chunks.add_text("parameters", text)
            return as_file(Image.new("RGB", (8, 8)), "PNG", pnginfo=chunks)

        text = "hügel 🌄\nSteps: 2"
        jpeg = converted(with_text(text), "image/png", "a.jpg")
        self.assertIn(b"UNICODE\0" + text.encode("utf-16-be"), jpeg)
        back = converted(converted(jpeg, "image/jpeg", "a.webp"), "image/webp", "a.png")
        self.assertEqual(Image.open(io.BytesIO(back)).info["parameters"], text)
        long = converted(with_text("a" + "🌄" * 20_000 + text), "image/png", "long.jpg")
        self.assertIn(text.encode("utf-16-be"), long)
        self.assertNotIn(b"Exif", converted(png(0), "image/png", "none.jpg"))

    def test_a_clip_moves_at_its_frame_rate(self):
        frames = [message for i in range(6) for message in image_events(40 * i, frame=i)]
        result, _ = generate([*frames, summary(frames=6, frame_rate=24)])
        files = [result.save(self.folder / f"video.{kind}")[0] for kind in ("gif", "png", "webp")]
        shown = re.search('base64,([^"]*)', result._repr_html_())[1]
        for file in [*files, io.BytesIO(base64.b64decode(shown))]:
            with self.subTest(file), Image.open(file) as video:
                frames = [frame.convert("L") for frame in ImageSequence.Iterator(video)]
                self.assertEqual([round(f.getpixel((0, 0)) / 40) for f in frames], [*range(6)])
                self.assertEqual(sum(frame.info["duration"] for frame in frames), 250)
        with self.assertRaisesRegex(ValueError, "a video is saved as"):
            result.save(self.folder / "video.jpg")


if __name__ == "__main__":
    unittest.main()
