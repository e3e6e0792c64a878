"""What a user's type checker sees. ./run lint checks this file, and nothing runs it."""

from typing import assert_type

from PIL import Image
from tessera_diffusion import AsyncClient, Client, Completion


async def use(client: Client, async_client: AsyncClient) -> None:
    assert_type(client.generate("hills", seed=1).images[0], Image.Image)
    assert_type((await async_client.generate("hills")).frames[0][0], Image.Image)
    assert_type(client.model_info().limits.max_steps, int)
    assert_type(await async_client.complete("Once"), Completion)
    assert_type(next(client.complete_stream("Once")), str)
    assert_type(await anext(async_client.complete_stream("Once")), str)
    # An unused `ignore` is an error, so these must be refused.
    client.generate("hills", steps=4)  # type: ignore[call-arg]
    await async_client.generate("hills", width="64")  # type: ignore[arg-type]
