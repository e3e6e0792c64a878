"""Compares a training run's weights with those that another machine stored."""

import numpy as np

# In the tests' runs the root of a tensor's second moment is under 1e-9 or over 1e-7.
NOISE = 1e-8


def assert_lora_is_as_stored(lora, checkpoint):
    """The LoRA has all of the checkpoint's weights, exactly, and no others."""
    ours = {f"weights/{name.removeprefix('unet.')}": each.ravel() for name, each in lora.items()}
    stored = {key: each.ravel() for key, each in checkpoint.items() if key.startswith("weights/")}
    np.testing.assert_equal(ours, stored)


def moved_by_noise(checkpoint):
    """The names of the weights whose gradient is nothing but rounding error.

    At the tests' small sizes these are some of self-attention's queries and keys. Adam divides a
    gradient by its own size, so where they go depends on the CPU's instruction set.
    """
    names = {
        key.removeprefix("second_moment/")
        for key, moment in checkpoint.items()
        if key.startswith("second_moment/") and np.sqrt(moment.mean()) < NOISE
    }
    assert all(".attn1.to_q." in name or ".attn1.to_k." in name for name in names), names
    return names
