"""The tracking URI and the run ids that lead `mlflow` calls to our plugin."""

#: As the entry points in `setup.cfg` name it.
SCHEME = "ray-trackers"
URI = f"{SCHEME}://trial"
EXPERIMENT_ID = "0"
#: The server gives the run its true id later. Ours cannot be taken for one.
ID_PREFIX = "trial-"
#: How the `model_uri` of a logged model begins.
MODEL_URI_PREFIX = f"{SCHEME}://m-"
