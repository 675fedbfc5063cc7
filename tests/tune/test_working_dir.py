"""In a real `working_dir`, which Ray unpacks into a folder of its own."""

import shutil

import ray


def test_the_default_store_is_refused_in_a_working_dir(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "train.py").touch()
    package = shutil.make_archive(tmp_path / "job", "zip", tmp_path, "job")

    @ray.remote(runtime_env={"working_dir": f"file://{package}"})
    def driver():
        from ray_trackers import MLflowLoggerCallback

        try:
            MLflowLoggerCallback("sqlite:///mlflow.db").setup()
        except ValueError as error:
            return str(error)

    assert "Ray deletes that after the job" in ray.get(driver.remote(), timeout=90)
