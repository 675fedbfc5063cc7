"""moto's server as S3 on loopback."""

import contextlib
import socket
import subprocess
import sys
import uuid

import boto3
import requests

from tests.support.mlflow_server import free_port
from tests.support.processes import wait_until


class S3:
    key_id, secret_key, region = "made-up-id", "made-up-secret", "us-east-1"

    def __init__(self, url):
        self.url = url
        #: What leads boto3 and pyarrow here.
        self.environment = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": self.region,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        session = boto3.Session(self.key_id, self.secret_key, region_name=self.region)
        self.client = session.client("s3", endpoint_url=url)

    def new_bucket(self):
        name = f"bucket-{uuid.uuid4().hex[:8]}"
        self.client.create_bucket(Bucket=name)
        return name

    def files(self, bucket, prefix=""):
        """Return the content of each object under `prefix`, by the rest of its name."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        return {
            key.removeprefix(prefix): self.client.get_object(Bucket=bucket, Key=key)["Body"].read()
            for key in keys
            if not key.endswith("/")
        }

    @contextlib.contextmanager
    def refusing_keys(self):
        """Have moto check keys, of which it knows none."""
        url = f"{self.url}/moto-api/reset-auth"
        requests.post(url, b"0", timeout=30).raise_for_status()
        try:
            yield
        finally:
            requests.post(url, b"inf", timeout=30).raise_for_status()

    def download(self, bucket, prefix, directory):
        for name, content in self.files(bucket, prefix).items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        return directory


@contextlib.contextmanager
def s3_server():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_listening():
        assert server.poll() is None, "moto's server exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_listening)
        yield S3(f"http://127.0.0.1:{port}")
    finally:
        server.kill()
        server.wait(timeout=30)
