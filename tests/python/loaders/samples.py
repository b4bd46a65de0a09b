"""Makes data sets."""

import io
import os
import random
from pathlib import Path

from PIL import Image

# More than a job takes, so that no epoch ends.
STEPS = 600


def jpeg(side=64):
    """Noise, of about 5 KiB at the default size. Small, so that decoding is cheap."""
    pixels, file = random.randbytes(3 * side * side), io.BytesIO()
    Image.frombytes("RGB", (side, side), pixels).save(file, "JPEG", quality=90)
    return file.getvalue()


def multiply(original, folder, names):
    """Links take no room, and the slow mount shows each as a file of its own."""
    for name in names:
        path = Path(folder, name)
        path.parent.mkdir(exist_ok=True)
        os.link(original, path)


def image_names(job):
    return [f"class-{i % 100}/{i}.jpg" for i in range(STEPS * job.batch)]


def write_images(job):
    original = Path(job.scratch, "original")
    original.write_bytes(jpeg())
    multiply(original, job.folder, image_names(job))


def decode(data):
    return Image.open(io.BytesIO(data)).convert("RGB")
