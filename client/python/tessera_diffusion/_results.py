"""What calls return, and what their callbacks get."""

import base64
import io
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from PIL import Image

from . import proto
from ._connection import FilePath
from ._files import metadata_options, write_whole

# For each format that can move, the milliseconds in which it counts a frame's time.
_ANIMATION_TICKS = {"GIF": 10, "PNG": 1, "WEBP": 1}


@dataclass(frozen=True)
class Preview:
    """A small, rough image of where the image `index` is heading."""

    index: int
    completed_steps: int
    image: Image.Image


@dataclass(frozen=True)
class Picture:
    """A finished image, or one frame of a video."""

    index: int
    """Of the image or the video within its call."""
    frame: int
    seed: int
    """A request for one image with this seed makes it again."""
    image: Image.Image
    file: bytes = field(repr=False)
    """As the server encoded it, with its settings if `metadata` asked for them."""
    mime_type: str
    timings: proto.Timings
    """Of a video, complete with its last frame."""


@dataclass(frozen=True)
class Generation:
    """The images or the videos of one call. A notebook shows them."""

    pictures: list[Picture] = field(repr=False)
    """By index, and then by frame."""
    settings: proto.Settings
    """What they were made with, defaults filled in."""
    warnings: list[str]
    request_id: str
    """With a list of prompts or seeds, the first one's."""
    total_seconds: float
    model: str = ""
    """The name of the model that made them."""

    @property
    def images(self) -> list[Image.Image]:
        if self.settings.frames:
            raise AttributeError("this model makes videos, which are in `frames`")
        return [picture.image for picture in self.pictures]

    @property
    def frames(self) -> list[list[Image.Image]]:
        """The frames of each video."""
        if not self.settings.frames:
            raise AttributeError("this model makes still images, which are in `images`")
        return [[picture.image for picture in video] for video in self._by_index()]

    @property
    def approximations(self) -> list[str]:
        """Each choice that traded exactness for speed or memory, such as "quantize=fp8"."""
        return list(self.settings.approximations)

    @property
    def seeds(self) -> list[int]:
        """Of each image or video."""
        return [pictures[0].seed for pictures in self._by_index()]

    def save(self, path: FilePath) -> list[Path]:
        """Writes each image or video in the format of the extension, and returns the paths.

        Several are numbered: out-000.png, out-001.png. A video is an animated .webp, .gif or .png.
        Like Pillow's `save`, it replaces a file of that name, but only by a whole one. PNG, JPEG
        and WebP keep the `metadata` that was asked for.
        """
        path = Path(path)
        kind = Image.registered_extensions().get(path.suffix.lower(), "")
        if self.settings.frames and kind not in _ANIMATION_TICKS:
            raise ValueError(
                f"{path}: a video is saved as .webp, .gif or .png. For MP4, give `frames[0]` to "
                "diffusers.utils.export_to_video"
            )
        if kind not in Image.SAVE:
            raise ValueError(f"{path}: must end in an image format, such as .png, .jpg or .webp")
        files = [self._encode(pictures, kind) for pictures in self._by_index()]
        paths = [path.with_stem(f"{path.stem}-{i:03}") for i in range(len(files))]
        if len(files) == 1:
            paths = [path]
        for numbered, file in zip(paths, files, strict=True):
            write_whole(numbered, file)
        return paths

    def _repr_html_(self) -> str:
        tags = []
        for pictures in self._by_index():
            kind = "WEBP" if self.settings.frames else str(pictures[0].image.format)
            data = base64.b64encode(self._encode(pictures, kind)).decode()
            source = f"data:{Image.MIME[kind]};base64,{data}"
            tags.append(f'<img title="seed {pictures[0].seed}" src="{source}">')
        return "\n".join(tags)

    def _by_index(self) -> list[list[Picture]]:
        groups = itertools.groupby(self.pictures, lambda picture: picture.index)
        return [list(pictures) for _, pictures in groups]

    def _encode(self, pictures: list[Picture], kind: str) -> bytes:
        first, *others = pictures
        if not others and Image.MIME.get(kind) == first.mime_type:
            return first.file
        file = io.BytesIO()
        options = {"quality": 90, **metadata_options(first.file, kind)}
        if not others:
            first.image.save(file, kind, **options)
            return file.getvalue()
        # Rounding the frames' starts, and not their lengths, keeps the video's speed.
        tick, rate = _ANIMATION_TICKS[kind], self.settings.frame_rate
        starts = [tick * round(i * 1000 / rate / tick) for i in range(len(pictures) + 1)]
        first.image.save(
            file,
            kind,
            save_all=True,
            append_images=[picture.image for picture in others],
            duration=[end - start for start, end in itertools.pairwise(starts)],
            loop=0,
            **options,
        )
        return file.getvalue()


@dataclass(frozen=True)
class Completion:
    """The continuation of a text."""

    text: str
    """Without the prompt."""
    tokens: list[int]
    ending: Literal["length", "end_token", "stop_string", "unspecified"]
    seed: int
    prompt_tokens: int
    completion_tokens: int
    flops: float
    warnings: list[str]
    request_id: str
    total_seconds: float
    approximations: list[str] = field(default_factory=list)
    """As in `Generation`."""
    model: str = ""
    """The name of the model that made it."""
