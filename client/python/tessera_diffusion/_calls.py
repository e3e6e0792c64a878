"""Each call's arguments, written once. _clients.py makes both clients' methods of them."""

from collections.abc import Sequence
from typing import Literal

from . import _batches, _messages, proto
from ._batches import Batch
from ._errors import InvalidRequestError
from ._exchange import Call, Work
from ._keywords import explains_keywords
from ._messages import Argument, Loras, Priority, PromptSyntax, Resize
from ._replies import Callback, ImageReader, InfoReader, TextReader
from ._results import Completion, Generation, Picture, Preview
from ._uploads import ImageLike, read_upload


@explains_keywords
def generate(
    prompt: str | Sequence[str] = "",
    *,
    negative_prompt: str | Sequence[str | None] | None = None,
    model: str | None = None,
    prompt_syntax: PromptSyntax | None = None,
    seed: int | Sequence[int] | None = None,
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
    hires_scale: float | None = None,
    hires_width: int | None = None,
    hires_height: int | None = None,
    hires_strength: float | None = None,
    hires_steps: int | None = None,
    hires_upscaler: str | None = None,
    denoising_end: float | None = None,
    image: ImageLike | None = None,
    strength: float | None = None,
    resize: Resize | None = None,
    mask_image: ImageLike | None = None,
    padding_mask_crop: int | None = None,
    mask_blur: float | None = None,
    invert_mask: bool = False,
    masked_content: Literal["original", "fill"] | None = None,
    references: ImageLike | Sequence[ImageLike] | None = None,
    ip_adapter_image: ImageLike | Sequence[ImageLike] | None = None,
    reference_scale: float | None = None,
    loras: Loras | None = None,
    controlnet: str | Sequence[str] | None = None,
    control_image: ImageLike | Sequence[ImageLike] | None = None,
    controlnet_conditioning_scale: float | Sequence[float] | None = None,
    control_guidance_start: float | Sequence[float] | None = None,
    control_guidance_end: float | Sequence[float] | None = None,
    control_resize: Resize | Sequence[Resize] | None = None,
    output_format: Literal["png", "jpeg", "webp"] | None = None,
    quality: int | None = None,
    metadata: bool = False,
    on_progress: Callback[proto.Progress] = None,
    on_preview: Callback[Preview] = None,
    preview_interval: int = 2,
    on_picture: Callback[Picture] = None,
    priority: Priority = "normal",
    request_id: str | None = None,
    concurrency: int = 16,
    timeout: float | None = None,
) -> Work[Generation]:
    """Makes images or, with a video model, videos.

    Arguments mean what they do in diffusers, and None takes the model's default. An exception from
    a callback cancels the request.

    Args:
        prompt: One, or a list, whose images come in its order. If one of a list fails, the others
            are cancelled, and the error has the `pictures` that were finished.
        negative_prompt: One for all the prompts, or a list with one for each.
        model: A name from `list_models()`. Default: the server's first.
        prompt_syntax: "webui" reads any length, (weights:1.2), BREAK, <lora:NAME:SCALE> and the
            names of embeddings. The default, "plain", is diffusers' reading.
        seed: Image i is diffusers' for `torch.Generator().manual_seed(seed + i)`. A list has a
            seed for each image, as a list of generators does.
        cache_interval: Runs the whole UNet only every so many steps: faster, and approximate.
        cache_threshold: Skips a transformer's other blocks while the first one's residual changes
            by no more than this share, as `FirstBlockCacheConfig` does: faster, and approximate.
        scheduler: One of `model_info().schedulers`, or a web UI's name for it, such as "Euler a".
        hires_scale: Hires fix: scales the latents up so many times, or to `hires_width` and
            `hires_height`, by `hires_upscaler`, and samples `hires_steps` more at `hires_strength`.
        denoising_end: The server's refiner takes over after this share of the noise schedule.
        image: A Pillow image, a path, a binary file or its bytes, as is every other image.
        resize: How `image` and `mask_image` come to other proportions, as `control_resize` is for
            `control_image`. Default: "stretch".
        mask_blur: Softens the mask's edge by so many pixels, and lays the result over `image`.
        invert_mask: Paints where the mask is black.
        masked_content: "fill" starts the part to paint from the colours around it.
        references: One or more such images to edit or draw on, which are `image` in
            `Flux2KleinPipeline`. The first gives the default size.
        reference_scale: How much `ip_adapter_image` counts, as `set_ip_adapter_scale` says.
        loras: Names from `list_adapters().loras`, or a scale for each: {"ink": 0.8}.
        controlnet: One or more of `model_info().controlnets`, each with a `control_image`.
        output_format: How images travel. `quality`, from 1 to 100, is for JPEG and WebP.
        metadata: Writes the prompts, the settings and the model's name into each file, for whoever
            is given it to read.
        on_progress: Gets the place in the queue, and then the steps, summed over the images.
        on_preview: Gets a rough image after every `preview_interval` steps.
        on_picture: Gets each image or frame once, as soon as it is there.
        request_id: Names the request in the server's log.
        concurrency: How many requests of a list are open at a time.
        timeout: Seconds, in place of the client's.
    """
    if not isinstance(concurrency, int) or concurrency < 1:
        raise InvalidRequestError(f"concurrency={concurrency!r}: must be a whole number, 1 or more")
    size = (width, height) if isinstance(width, int) and isinstance(height, int) else None
    if any(given is not None for given in (hires_scale, hires_width, hires_height)):
        size = None  # The second pass reads more of each image.
    # With any of these the server does more to the image and the mask than to stretch them.
    edits = (resize, padding_mask_crop, mask_blur, masked_content, invert_mask or None)
    image_size = size if all(given is None for given in edits) else None
    request = _messages.build(
        proto.GenerateRequest,
        model=model,
        prompt_syntax=prompt_syntax,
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
        hires_scale=hires_scale,
        hires_width=hires_width,
        hires_height=hires_height,
        hires_strength=hires_strength,
        hires_steps=hires_steps,
        hires_upscaler=hires_upscaler,
        refiner_start=Argument("denoising_end", denoising_end),
        image=read_upload("image", image, image_size),
        strength=strength,
        resize=resize,
        mask=read_upload("mask_image", mask_image, image_size, is_mask=True),
        mask_padding=Argument("padding_mask_crop", padding_mask_crop),
        mask_blur=mask_blur,
        invert_mask=invert_mask,
        masked_content=masked_content,
        references=_messages.read_references(references, ip_adapter_image),
        reference_scale=reference_scale,
        loras=_messages.build_loras(loras),
        controls=_messages.build_controls(
            controlnet,
            control_image,
            size,
            scale=Argument("controlnet_conditioning_scale", controlnet_conditioning_scale),
            start=Argument("control_guidance_start", control_guidance_start),
            end=Argument("control_guidance_end", control_guidance_end),
            resize=Argument("control_resize", control_resize),
        ),
        format=Argument("output_format", output_format),
        quality=quality,
        metadata=metadata,
        preview_interval=None if on_preview is None else preview_interval,
        priority=_messages.priority_value(priority),
    )
    count = request.count if request.HasField("count") else None
    parts = _batches.split(prompt, negative_prompt, seed, count)
    reader = ImageReader(on_progress, on_preview, on_picture)
    call = Call("Generate", request, proto.GenerateResponse, reader, timeout, request_id)
    if len(parts) > 1:
        return Batch(call, parts, concurrency, on_progress, on_preview, on_picture)
    request.MergeFrom(parts[0])
    return call


@explains_keywords
def complete(
    prompt: str = "",
    *,
    model: str | None = None,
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
        model: A name from `list_models()`. Default: the server's first.
        temperature: 0 takes the likeliest token each time.
        stop_strings: The text ends before the first of these.
        on_text: Gets each new piece of the text once. An exception from it cancels the request.
        request_id: Names the request in the server's log.
        timeout: Seconds, in place of the client's.
    """
    request = _messages.build(
        proto.CompleteRequest,
        model=model,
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


@explains_keywords
def list_models(*, timeout: float | None = None) -> Call[proto.ModelList]:
    """The `models` that requests may name, the default first, each with its `name` and `state`."""
    return Call("ListModels", proto.ListModelsRequest(), proto.ModelList, InfoReader(), timeout)


@explains_keywords
def model_info(model: str | None = None, *, timeout: float | None = None) -> Call[proto.ModelInfo]:
    """The model of that name, or the default one, with its defaults and the limits on requests."""
    request = _messages.build(proto.GetModelInfoRequest, model=model)
    return Call("GetModelInfo", request, proto.ModelInfo, InfoReader(), timeout)


@explains_keywords
def list_adapters(*, timeout: float | None = None) -> Call[proto.AdapterList]:
    """The `loras` and the `embeddings` that are in the server's folders now."""
    request = proto.ListAdaptersRequest()
    return Call("ListAdapters", request, proto.AdapterList, InfoReader(), timeout)


@explains_keywords
def count_tokens(
    prompt: str,
    *,
    model: str | None = None,
    prompt_syntax: PromptSyntax | None = None,
    timeout: float | None = None,
) -> Call[proto.TokenCount]:
    """The prompt's `tokens`, and the `capacity` of the text encoder, which reads so many."""
    request = _messages.build(
        proto.CountTokensRequest, prompt=prompt, model=model, prompt_syntax=prompt_syntax
    )
    return Call("CountTokens", request, proto.TokenCount, InfoReader(), timeout)


@explains_keywords
def cluster_info(*, timeout: float | None = None) -> Call[proto.ClusterInfo]:
    """The workers, their memory and the queue."""
    request = proto.GetClusterInfoRequest()
    return Call("GetClusterInfo", request, proto.ClusterInfo, InfoReader(), timeout)
