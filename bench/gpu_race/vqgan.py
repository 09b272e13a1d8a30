"""A VQGAN with random weights in plain PyTorch, under the tensor names of taming-transformers."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from gpu_race.works import Encoding

CODEBOOK = "quantize.embedding.weight"


class Vqgan:
    """A layer makes its weights when it first runs."""

    def __init__(self, work: Encoding) -> None:
        self.work = work
        self.weights = {CODEBOOK: 0.2 * torch.randn(work.codes, work.latent)}
        side = 2 ** len(work.widths)
        self.decode(self.latents(torch.zeros(1, 3, side, side)))

    def save(self, path: Path) -> None:
        torch.save({"state_dict": self.weights}, path)

    def move(self, device: str, dtype: torch.dtype) -> None:
        for name, weight in self.weights.items():
            layout = torch.channels_last if weight.dim() == 4 else torch.contiguous_format
            self.weights[name] = weight.to(device, dtype, memory_format=layout)

    def convolve(self, name: str, x: Tensor, out: int, kernel: int, stride: int = 1) -> Tensor:
        if f"{name}.bias" not in self.weights:
            deviation = (x.shape[1] * kernel**2) ** -0.5
            self.weights[f"{name}.weight"] = deviation * torch.randn(out, x.shape[1], kernel, kernel)
            self.weights[f"{name}.bias"] = torch.zeros(out)
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.conv2d(x, weight, bias, stride, kernel // 2 if stride == 1 else 0)

    def normalize(self, name: str, x: Tensor) -> Tensor:
        if f"{name}.bias" not in self.weights:
            self.weights |= {
                f"{name}.weight": torch.ones(x.shape[1]),
                f"{name}.bias": torch.zeros(x.shape[1]),
            }
        return functional.group_norm(
            x, 32, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], 1e-6
        )

    def block(self, name: str, x: Tensor, out: int) -> Tensor:
        y = x
        for half in "12":
            y = self.convolve(
                f"{name}.conv{half}", functional.silu(self.normalize(f"{name}.norm{half}", y)), out, 3
            )
        return y + (x if x.shape[1] == out else self.convolve(f"{name}.nin_shortcut", x, out, 1))

    def attend(self, name: str, x: Tensor) -> Tensor:
        y, width = self.normalize(f"{name}.norm", x), x.shape[1]
        qkv = [self.convolve(f"{name}.{part}", y, width, 1).flatten(2).mT[:, None] for part in "qkv"]
        mixed = functional.scaled_dot_product_attention(*qkv)[:, 0].mT.unflatten(2, x.shape[2:])
        return x + self.convolve(f"{name}.proj_out", mixed, width, 1)

    def level(self, name: str, x: Tensor, level: int, blocks: int) -> Tensor:
        for block in range(blocks):
            x = self.block(f"{name}.{level}.block.{block}", x, self.work.widths[level])
            if level == len(self.work.widths) - 1:
                x = self.attend(f"{name}.{level}.attn.{block}", x)
        return x

    def middle(self, name: str, x: Tensor) -> Tensor:
        x = self.attend(f"{name}.attn_1", self.block(f"{name}.block_1", x, x.shape[1]))
        return self.block(f"{name}.block_2", x, x.shape[1])

    def ending(self, half: str, x: Tensor, out: int) -> Tensor:
        return self.convolve(
            f"{half}.conv_out", functional.silu(self.normalize(f"{half}.norm_out", x)), out, 3
        )

    def latents(self, x: Tensor) -> Tensor:
        widths = self.work.widths
        x = self.convolve("encoder.conv_in", x, widths[0], 3)
        for level, width in enumerate(widths):
            x = self.level("encoder.down", x, level, self.work.blocks)
            if level < len(widths) - 1:
                x = functional.pad(x, (0, 1, 0, 1))
                x = self.convolve(f"encoder.down.{level}.downsample.conv", x, width, 3, stride=2)
        x = self.ending("encoder", self.middle("encoder.mid", x), self.work.latent)
        return self.convolve("quant_conv", x, self.work.latent, 1)

    def encode(self, pixels: Tensor) -> Tensor:
        """The pixels are bytes, with the channels last."""
        codebook = self.weights[CODEBOOK]
        z = self.latents(pixels.permute(0, 3, 1, 2).to(codebook.dtype) / 127.5 - 1).flatten(2).mT
        return (z @ codebook.T - codebook.square().sum(1) / 2).argmax(2)

    def decode(self, z: Tensor) -> Tensor:
        """It is not raced, but a checkpoint must have its weights."""
        widths = self.work.widths
        x = self.convolve(
            "decoder.conv_in", self.convolve("post_quant_conv", z, z.shape[1], 1), widths[-1], 3
        )
        x = self.middle("decoder.mid", x)
        for level in reversed(range(len(widths))):
            x = self.level("decoder.up", x, level, self.work.blocks + 1)
            if level > 0:
                x = functional.interpolate(x, scale_factor=2)
                x = self.convolve(f"decoder.up.{level}.upsample.conv", x, widths[level], 3)
        return self.ending("decoder", x, 3)
