"""Records what a version of dalle_hpc writes: python3 make_run.py PROGRAM NEW_FOLDER

The folder gets a token file from encode, and a run that stopped after step 2 of 4 and carries its VAE.
The losses of steps 3 and 4 are printed, for the test that continues the run.
"""

import json
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

VAE = ["model.num_tokens=5", "model.codebook_dim=2", "model.hidden_dim=2", "model.num_layers=1"]
VAE += ["model.num_resnet_blocks=0", "data.image_size=4", "train.steps=1", "train.batch_size=2"]
DALLE = ["model.dim=4", "model.depth=1", "model.heads=1", "model.dim_head=8", "optimizer.learning_rate=0.01"]
DALLE += ["train.steps=4", "train.batch_size=2", "train.log_every=1", "checkpoint.every=2"]


def grey_png(first):
    rows = b"".join(bytes([0, *range(first + 8 * row, first + 8 * row + 4)]) for row in range(4))
    chunks = [b"IHDR" + struct.pack(">IIB4x", 4, 4, 8), b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def write_pictures(folder, captions):
    (folder / "pictures").mkdir()
    for number, caption in enumerate(captions):
        (folder / f"pictures/{number}.png").write_bytes(grey_png(200 * number // (len(captions) - 1)))
        (folder / f"pictures/{number}.txt").write_text(caption)


def run(folder, command, settings):
    overrides = [word for setting in ["device=cpu", *settings] for word in ("--set", setting)]
    subprocess.run([Path(sys.argv[1]).resolve(), command, *overrides], cwd=folder, check=True)


def record(work, kept):
    write_pictures(work, ["black", "dark grey", "grey", "light grey", "white"])
    run(work, "train_vae", ["output=vae", "data.source=pictures", *VAE])
    run(work, "encode", ["output=tokens.h5", "data.source=pictures", "vae.path=vae", "text.max_length=4"])
    run(work, "train_dalle", ["output=run", "data.tokens=tokens.h5", *DALLE])
    shutil.copytree(work / "run/checkpoints/step_00000002", kept / "run/checkpoints/step_00000002")
    for file in ("tokens.h5", "run/input.toml"):
        shutil.copy(work / file, kept / file)
    print([json.loads(line)["loss"] for line in (work / "run/metrics.jsonl").read_text().splitlines()[2:]])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        record(Path(name), Path(sys.argv[2]))
