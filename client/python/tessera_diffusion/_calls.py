"""Each call's arguments, written once. _clients.py makes both clients' methods of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Literal

from google.protobuf.message import Message

from . import _messages, proto
from ._errors import InvalidRequestError
from ._messages import Argument, Loras, Priority
from ._replies import Callback, ImageReader, InfoReader, Reader, Result, TextReader
from ._results import Completion, Generation, Picture, Preview
from ._uploads import ImageLike, read_reference, read_upload


@dataclass
class Call(Generic[Result]):
    method: str
    request: Message
    response_class: type[Message]
    reader: Reader[Result]
    timeout: float | None
    request_id: str | None = None

    def __post_init__(self) -> None:
        if self.request_id is not None and not re.fullmatch(r"(?a)[\w.:-]{1,64}", self.request_id):
            raise InvalidRequestError("request_id: must be 1 to 64 ASCII letters, digits and -_.:")


def generate(
    prompt: str = "",
    *,
    negative_prompt: str | None = None,
    seed: int | None = None,
    num_inference_steps: int | None = None,
    guidance_scale: float | None = None,
    guidance_rescale: float | None = None,
    clip_skip: int | None = None,
    cache_interval: int | None = None,
    cache_threshold: float | None = None,
    scheduler: str | None = None,
    width: int | None = None,
    height: int | None = None,
    num_images_per_prompt: int | None = None,
    num_frames: int | None = None,
    frame_rate: int | None = None,
    image: ImageLike | None = None,
    mask_image: ImageLike | None = None,
    strength: float | None = None,
    references: ImageLike | Sequence[ImageLike] | None = None,
    loras: Loras | None = None,
    controlnet: str | Sequence[str] | None = None,
    control_image: ImageLike | Sequence[ImageLike] | None = None,
    controlnet_conditioning_scale: float | Sequence[float] | None = None,
    output_format: Literal["png", "jpeg", "webp"] | None = None,
    quality: int | None = None,
    metadata: bool = False,
    on_progress: Callback[proto.Progress] = None,
    on_preview: Callback[Preview] = None,
    preview_interval: int = 2,
    on_picture: Callback[Picture] = None,
    priority: Priority = "normal",
    request_id: str | None = None,
    timeout: float | None = None,
) -> Call[Generation]:
    """Makes images or, with a video model, videos.

    Arguments mean what they do in diffusers, and None takes the model's default. An exception from
    a callback cancels the request.

    Args:
        seed: Image i is diffusers' for `torch.Generator().manual_seed(seed + i)`.
        cache_interval: Runs the whole UNet only every so many steps: faster, and approximate.
        cache_threshold: Skips a transformer's other blocks while the first one's residual changes
            by no more than this share, as `FirstBlockCacheConfig` does: faster, and approximate.
        scheduler: One of `model_info().schedulers`.
        image: A Pillow image, a path or a file's bytes, as are `mask_image` and `control_image`.
        references: One or more such images to edit or draw on, which are `image` in
            `Flux2KleinPipeline`. The first gives the default size.
        loras: Names of files in the server's --lora-dir, or a scale for each: {"ink": 0.8}.
        controlnet: One or more of `model_info().controlnets`, each with a `control_image`.
        output_format: How images travel. `quality`, from 1 to 100, is for JPEG and WebP.
        metadata: Writes the prompts, the settings and the model's name into each file, for whoever
            is given it to read.
        on_progress: Gets the place in the queue, and then the steps, summed over the images.
        on_preview: Gets a rough image after every `preview_interval` steps.
        on_picture: Gets each image or frame once, as soon as it is there.
        request_id: Names the request in the server's log.
        timeout: Seconds, in place of the client's.
    """
    size = (width, height) if isinstance(width, int) and isinstance(height, int) else None
    request = _messages.build(
        proto.GenerateRequest,
        prompt=prompt,
        negative_prompt=negative_prompt,
        seed=_messages.seed_or_random(seed),
        steps=Argument("num_inference_steps", num_inference_steps),
        guidance=Argument("guidance_scale", guidance_scale),
        guidance_rescale=guidance_rescale,
        clip_skip=clip_skip,
        cache_interval=cache_interval,
        cache_threshold=cache_threshold,
        scheduler=scheduler,
        width=width,
        height=height,
        count=Argument("num_images_per_prompt", num_images_per_prompt),
        frames=Argument("num_frames", num_frames),
        frame_rate=frame_rate,
        image=read_upload("image", image, size),
        mask=read_upload("mask_image", mask_image, size, is_mask=True),
        strength=strength,
        references=[read_reference(file) for file in _messages.as_list(references)],
        loras=_messages.build_loras(loras),
        controls=_messages.build_controls(
            controlnet, control_image, controlnet_conditioning_scale, size
        ),
        format=Argument("output_format", output_format),
        quality=quality,
        metadata=metadata,
        preview_interval=None if on_preview is None else preview_interval,
        priority=_messages.priority_value(priority),
    )
    reader = ImageReader(on_progress, on_preview, on_picture)
    return Call("Generate", request, proto.GenerateResponse, reader, timeout, request_id)


def complete(
    prompt: str = "",
    *,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    stop_strings: str | Sequence[str] | None = None,
    seed: int | None = None,
    on_text: Callback[str] = None,
    priority: Priority = "normal",
    request_id: str | None = None,
    timeout: float | None = None,
) -> Call[Completion]:
    """Continues a text. `complete` returns the whole, and `complete_stream` yields the pieces.

    Arguments are named as in transformers, and None takes the server's default.

    Args:
        temperature: 0 takes the likeliest token each time.
        stop_strings: The text ends before the first of these.
        on_text: Gets each new piece of the text once. An exception from it cancels the request.
        request_id: Names the request in the server's log.
        timeout: Seconds, in place of the client's.
    """
    request = _messages.build(
        proto.CompleteRequest,
        prompt=prompt,
        max_tokens=Argument("max_new_tokens", max_new_tokens),
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        stop=Argument("stop_strings", _messages.as_list(stop_strings)),
        seed=_messages.seed_or_random(seed),
        priority=_messages.priority_value(priority),
    )
    reader = TextReader(on_text)
    return Call("Complete", request, proto.CompleteResponse, reader, timeout, request_id)


def model_info(*, timeout: float | None = None) -> Call[proto.ModelInfo]:
    """The served model, its defaults and the limits on requests."""
    request = proto.GetModelInfoRequest()
    return Call("GetModelInfo", request, proto.ModelInfo, InfoReader(), timeout)


def cluster_info(*, timeout: float | None = None) -> Call[proto.ClusterInfo]:
    """The workers, their memory and the queue."""
    request = proto.GetClusterInfoRequest()
    return Call("GetClusterInfo", request, proto.ClusterInfo, InfoReader(), timeout)
