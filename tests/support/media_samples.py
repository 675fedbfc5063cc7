"""Small values whose every pixel is known, and readers for the files they become."""

import csv
import io
import wave
import zipfile

import numpy as np
import PIL.Image
import PIL.ImageSequence

#: Height, width and channels all differ, so that a swap of axes shows.
PIXELS = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)
COLOURS = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0], [0, 0, 0]]
FRAMES = np.array([np.full((6, 8, 3), colour) for colour in COLOURS], np.uint8)
SIGNAL = np.array([0, 0.5, 1, -0.5, -1])
PCM = [[0], [16384], [32767], [-16384], [-32767]]
MARKUP = "# *a* <b>b</b> &amp;\n\n```\n![c](d.png) | `e`\n````"


def pixels_of(content):
    return np.asarray(PIL.Image.open(io.BytesIO(content)))


def frames_of(content):
    frames = PIL.ImageSequence.Iterator(PIL.Image.open(io.BytesIO(content)))
    return np.array([np.asarray(frame.convert("RGB")) for frame in frames])


def frame_ms(content):
    return PIL.Image.open(io.BytesIO(content)).info["duration"]


def sound_of(content):
    with wave.open(io.BytesIO(content)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        return file.getframerate(), samples.reshape(-1, file.getnchannels()).tolist()


def rows_of(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))


def files_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def red_figure():
    """Return a matplotlib figure of 40 by 20 red pixels."""
    from matplotlib.figure import Figure

    return Figure(figsize=(2, 1), dpi=20, facecolor="red")


def plotly_figure(title="loss"):
    import plotly.graph_objects as go

    return go.Figure(go.Scatter(y=[3, 1, 2]), layout={"title": title, "template": "none"})


def annotated_image():
    """Return a black `wandb.Image` with a mask on its top half and a box in its bottom half."""
    import wandb

    mask = np.zeros((60, 80), np.uint8)
    mask[:30] = 1
    position = {"minX": 0.25, "maxX": 0.75, "minY": 0.6, "maxY": 0.9}
    box = {"position": position, "class_id": 2, "scores": {"p": 0.5}}
    return wandb.Image(
        np.zeros((60, 80, 3), np.uint8),
        caption="street",
        masks={"truth": {"mask_data": mask, "class_labels": {0: "ground", 1: "sky"}}},
        boxes={"found": {"box_data": [box], "class_labels": {2: "car"}}},
    )
