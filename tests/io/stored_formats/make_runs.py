"""Records a run of each trainer, and its export: python3 make_runs.py PROGRAM NEW_FOLDER

Each run keeps its checkpoint of step 2, and the metrics of all 4 steps. NAME_tuned holds the metrics of a
run that starts from the export of that checkpoint.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from make_run import run, write_pictures

COMMON = ["train.steps=4", "train.batch_size=3", "train.log_every=1", "train.sample_every=0"]
COMMON += ["checkpoint.every=2", "optimizer.learning_rate=0.01", "data.validation_samples=2"]
VAE = ["model.num_tokens=5", "model.codebook_dim=2", "model.hidden_dim=4", "model.num_layers=1"]
VAE += ["model.kl_div_loss_weight=0.001", "data.resize_ratio=0.6", "optimizer.schedule=cosine"]
CLIP = [f"model.{size}=4" for size in ("dim_text", "dim_image", "dim_latent")]
CLIP += [f"model.{size}=1" for size in ("text_enc_depth", "visual_enc_depth", "text_heads", "visual_heads")]
CLIP += ["model.arch=openai", "model.visual_patch_size=2", "text.max_length=5"]
DALLE = ["model.dim=8", "model.depth=1", "model.heads=1", "model.dim_head=8", "model.ff_dropout=0.1"]
DALLE += ["train.precision=fp16", "train.initial_scale_power=8", "train.loss_scale_window=3"]
DALLE += ["vae.path=vae", "text.max_length=4", "data.crops=2"]
RUNS = [
    ("vae", "train_vae", VAE, "vae.safetensors"),
    ("clip", "train_clip", CLIP, "clip.safetensors"),
    ("fp16", "train_dalle", DALLE, "fp16.pt"),
]

with tempfile.TemporaryDirectory() as name:
    work = Path(name)
    write_pictures(work, ["black", "dark grey", "grey", "light grey", "white", "a dim square", "a pale one"])
    for output, task, settings, export in RUNS:
        common = [*COMMON, "data.source=pictures", "data.image_size=4"]
        run(work, task, [f"output={output}", *common, *settings])
        exporting = [Path(sys.argv[1]).resolve(), "export", f"{output}/checkpoints/step_00000002", export]
        subprocess.run(exporting, cwd=work, check=True)
        run(work, task, [f"output={output}_tuned", f"train.init_from={export}", *common])
    for output, *_ in RUNS:
        shutil.rmtree(work / output / "checkpoints/step_00000004")
        (work / output / "checkpoints/latest").unlink()
        for unneeded in (work / f"{output}_tuned").iterdir():
            if unneeded.name not in ("input.toml", "metrics.jsonl"):
                shutil.rmtree(unneeded) if unneeded.is_dir() else unneeded.unlink()
    unneeded = shutil.ignore_patterns("tensorboard", "report.html", "log.txt", "tokens.*.*", "tokens.png")
    shutil.copytree(work, sys.argv[2], ignore=unneeded)
