"""The kinds of work that are raced, at real sizes and at toy ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tower:
    dim: int
    depth: int
    heads: int


@dataclass(frozen=True)
class Tokens:
    text_length: int
    text_ids: int
    side: int
    codes: int


@dataclass(frozen=True)
class Work:
    name: str
    gib: int
    """The GPU memory that the hungrier side needs."""
    batch: int


@dataclass(frozen=True)
class DalleTraining(Work):
    tower: Tower
    tokens: Tokens


@dataclass(frozen=True)
class Sampling(Work):
    tower: Tower
    tokens: Tokens


@dataclass(frozen=True)
class ClipTraining(Work):
    text: Tower
    visual: Tower
    latent: int
    text_length: int
    text_ids: int
    image_size: int
    patch: int


@dataclass(frozen=True)
class Encoding(Work):
    """By a VQGAN. The batch is PyTorch's, since encode chooses its own."""

    image_size: int
    widths: tuple[int, ...]
    blocks: int
    latent: int
    codes: int


def real() -> list[Work]:
    middle, short, long = Tower(1024, 12, 16), Tokens(256, 16384, 16, 8192), Tokens(256, 16384, 32, 8192)
    return [
        DalleTraining("DALL-E 1.3B", 75, 12, Tower(2048, 18, 16), long),
        DalleTraining("DALL-E, width 1,024, 512 positions", 30, 32, middle, short),
        DalleTraining("DALL-E, width 1,024, 1,280 positions", 30, 12, middle, long),
        ClipTraining(
            "CLIP ViT-B/32", 38, 512, Tower(512, 12, 8), Tower(768, 12, 12), 512, 77, 49408, 224, 32
        ),
        Encoding("VQGAN f16, encoding", 10, 32, 256, (128, 128, 256, 256, 512), 2, 256, 1024),
        Sampling("sampling, width 1,024, batch 1", 7, 1, middle, short),
        Sampling("sampling, width 1,024, batch 16", 7, 16, middle, short),
    ]


def toy() -> list[Work]:
    tower, tokens = Tower(32, 1, 1), Tokens(8, 300, 4, 32)
    return [
        DalleTraining("DALL-E", 0, 2, tower, tokens),
        ClipTraining("CLIP", 0, 4, tower, tower, 16, 8, 600, 16, 8),
        Encoding("VQGAN, encoding", 0, 4, 4, (32, 64), 1, 8, 32),
        Sampling("sampling", 0, 2, tower, tokens),
    ]
