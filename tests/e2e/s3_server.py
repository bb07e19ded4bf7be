"""A real S3 server, SeaweedFS, in a folder of its own. It listens only on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

ACCESS_KEY = "muster-tests"
SECRET_KEY = "never-shown-s3-secret"
REGION = "us-east-1"
WEED = Path(sys.executable).resolve().parent / "weed"
SERVICES = ("master", "volume", "filer", "s3")


def reserve_port():
    """The port stays ours while the socket is open, and a server may still listen there."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class S3Server:
    def __init__(self):
        # Not under pytest's folders, which are too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="muster-s3-", dir="/tmp"))
        self.buckets = 0
        self.folders = 0
        self.process = None
        self.ports = {
            f"{service}.{kind}": reserve_port()
            for service in SERVICES
            for kind in ("port", "port.grpc")
        }
        self.port = self.ports["s3.port"].getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.client = boto3.session.Session().client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=REGION,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=botocore.config.Config(
                signature_version="s3v4",
                s3={"addressing_style": "path"},
                retries={"total_max_attempts": 1},
                proxies={},
                defaults_mode="legacy",
            ),
        )
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    def environment(self, endpoint=None):
        """The settings for a program that is to use this server, or a proxy in front of it."""
        return {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def start(self):
        command = [WEED, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."]
        command += [f"-{name}={port.getsockname()[1]}" for name, port in self.ports.items()]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.peers=none"]
        command += [f"-{name}.localSocket={self.folder}/{name}.sock" for name in ("filer", "s3")]
        # Each bucket takes volumes of its own, which are files that grow as needed.
        command += ["-volume.max=5000", "-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"]
        environment = {
            "HOME": str(self.folder),
            "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",
            **self.environment(),
        }
        with (self.folder / "log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(command, cwd=self.folder, env=environment, **streams)
        while not self.takes_writes():
            assert self.process.poll() is None, self.log()
            time.sleep(0.05)

    def takes_writes(self):
        errors = (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError)
        with contextlib.suppress(*errors):
            self.client.create_bucket(Bucket="ready")
        with contextlib.suppress(*errors):
            return self.client.put_object(Bucket="ready", Key="ready", Body=bytes(4096))
        return False

    def log(self):
        return (self.folder / "log").read_text()

    def stop(self):
        """As in a crash."""
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process is not None:
            self.stop()
        self.client.close()
        for name, port in self.ports.items():
            # It also serves gRPC on sockets whose place cannot be chosen.
            service, number = name.split(".")[0], port.getsockname()[1]
            Path(f"/tmp/seaweedfs-{service}-grpc-{number}.sock").unlink(missing_ok=True)
            port.close()
        shutil.rmtree(self.folder)

    def new_bucket(self):
        self.buckets += 1
        name = f"bucket-{self.buckets}"
        self.client.create_bucket(Bucket=name)
        return name

    def new_folder(self):
        """The URL of a prefix that is not in use. It is quicker to get than a bucket."""
        self.folders += 1
        return f"s3://ready/team/cluster-{self.folders}"

    def objects(self, bucket, prefix=""):
        """Their sizes, by key."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {item["Key"]: item["Size"] for page in pages for item in page.get("Contents", [])}

    def read(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def write(self, bucket, key, content):
        self.client.put_object(Bucket=bucket, Key=key, Body=content)
