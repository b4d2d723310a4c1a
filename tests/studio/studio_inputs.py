"""Models, photos and runs that the studio's tests share."""

import json
import os
import threading
import time
from contextlib import contextmanager

import torch
from PIL import Image, ImageOps
from samples import create_perturbed_model, load_face_crop, make_random_image

import rayshift
from rayshift.api.edit_session import EditSession
from rayshift.checkpoint import BUNDLED_MODELS

# An untrained model draws no person, so its fit would leave an edit unchanged.
TRAINED_MODEL = "trained-heads.safetensors"


def write_tiny_models(directory):
    """Write an untrained StyleGAN for faces, an untrained radiance field, and TRAINED_MODEL."""
    BUNDLED_MODELS["faces-64"].path.copy(directory / TRAINED_MODEL)
    torch.manual_seed(0)
    face_model = create_perturbed_model("raycond2-tiny", **{"rig.crop": "ffhq"})
    rayshift.save(face_model, directory / "heads.safetensors")
    rayshift.save(create_perturbed_model("triplane-tiny"), directory / "field.safetensors")


def make_group_photo():
    """Return a 512 x 256 photo of one face and its mirror image."""
    photo = Image.new("RGB", (512, 256))
    photo.paste(load_face_crop(), (0, 0))
    photo.paste(ImageOps.mirror(load_face_crop()), (256, 0))
    return photo


def write_run(directory, losses, sheet_kimgs=(), **status):
    """Write a log with one record for each of `losses`, at 1, 2, ... kimg, and sample sheets.

    With `status`, which gives fields of a RunStatus, it also writes a status file.
    """
    (directory / "samples").mkdir(parents=True, exist_ok=True)
    records = [
        {"step": 100 * kimg, "kimg": kimg, "seconds": 60 * kimg, "generator loss": loss}
        for kimg, loss in enumerate(losses, start=1)
    ]
    (directory / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    for kimg in sheet_kimgs:
        # The width identifies the sheet.
        sheet = make_random_image(kimg, size=(100 + kimg, 60))
        sheet.save(directory / "samples" / f"kimg-{kimg:010.3f}.jpg")
    if status:
        status_path = directory / "status.json"
        status_path.write_text(json.dumps({"kimg": len(losses), **status}))
        # A heartbeat in the future cannot time out, however slowly the test runs.
        os.utime(status_path, (time.time() + 3600,) * 2)
    return directory


class JobGate:
    """Holds background jobs half way until it is opened, and counts what happens to them."""

    def __init__(self):
        self.start_count = 0
        self.entered = threading.Event()
        self.cancelled = threading.Event()
        self._opened = threading.Event()

    def hold(self, report_progress):
        self.start_count += 1
        self.entered.set()
        try:
            while not self._opened.wait(0.02):
                report_progress(0.5)
        except Exception:
            self.cancelled.set()
            raise

    def open(self):
        self._opened.set()


@contextmanager
def hold_fits(monkeypatch):
    """Yield a JobGate that every fit waits at."""
    gate, fit = JobGate(), EditSession.fit

    def fit_after_gate(session, faces, *, on_progress):
        gate.hold(on_progress)
        fit(session, faces, on_progress=on_progress)

    monkeypatch.setattr(EditSession, "fit", fit_after_gate)
    try:
        yield gate
    finally:
        gate.open()
