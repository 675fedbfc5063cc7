"""The tracking URI that leads a trial's `mlflow` calls to our plugin."""

#: As the entry points in `setup.cfg` name it.
SCHEME = "ray-trackers"
URI = f"{SCHEME}://trial"
