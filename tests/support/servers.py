"""Real servers on loopback, for as long as a test needs them."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import boto3
import botocore.exceptions


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=60, what=None):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, port, **options):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        wait_until(lambda: is_listening(port) or process.poll() is not None, what=command[0])
        assert process.poll() is None, f"{command[0]} did not start"
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def s3(folder):
    """MinIO, or moto's server where there is none. Yields the AWS variables that reach it."""
    port, key, secret = free_port(), f"key{secrets.token_hex(6)}", secrets.token_hex(16)
    if shutil.which("minio"):
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder]
    else:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    variables = {
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
    }

    def is_ready():
        try:
            return s3_client(variables).list_buckets()
        except botocore.exceptions.ClientError:
            return False

    with serving(command, port, env={**os.environ, **settings}):
        wait_until(is_ready)
        yield variables


def s3_client(variables=os.environ):
    return boto3.client(
        "s3",
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        region_name="us-east-1",
    )
