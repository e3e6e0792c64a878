"""What a user's type checker sees. ./run lint checks this file, and nothing runs it."""

import io

from PIL import Image
from tessera_diffusion import AsyncClient, Client, Completion
from typing_extensions import assert_type  # noqa: UP035  Python 3.10 lacks it.


async def use(client: Client, async_client: AsyncClient) -> None:
    assert_type(client.generate("hills", seed=1).images[0], Image.Image)
    assert_type((await async_client.generate("hills")).frames[0][0], Image.Image)
    assert_type(client.model_info().limits.max_steps, int)
    assert_type(await async_client.complete("Once"), Completion)
    assert_type(next(client.complete_stream("Once")), str)
    assert_type(await anext(async_client.complete_stream("Once")), str)
    assert_type(client.generate(["a", "b"], seed=[1, 2], image=io.BytesIO()).seeds, list[int])
    assert_type(client.list_models().models[0].name, str)
    assert_type((await async_client.generate("hills", model="sdxl")).model, str)
    assert_type(client.list_adapters().loras[0], str)
    assert_type((await async_client.count_tokens("hills")).capacity, int)
    with Client() as entered:
        assert_type(entered, Client)
    # An unused `ignore` is an error, so these must be refused.
    Client(timeout="long")  # type: ignore[arg-type]
    client.generate("hills", steps=4)  # type: ignore[call-arg]
    await async_client.generate("hills", width="64")  # type: ignore[arg-type]
