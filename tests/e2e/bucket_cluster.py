"""A cluster whose files are in a real S3 server, with a proxy in between."""

import base64
import hashlib
import random

from harness import Cluster
from s3_proxy import S3Proxy, refusal

PART = 8 << 20
LARGE = random.Random(1).randbytes(2 * PART + 1000)
MEDIUM = random.Random(2).randbytes(100_000)


def digest_of(content):
    return hashlib.sha256(content).hexdigest()


def is_signed(request):
    """Those of agents and clients. The coordinator's own have its credentials in a header."""
    return "X-Amz-Signature" in request.query


def check_as_amazon(request):
    """Two refusals that S3 documents, and that the server does not make by itself."""
    if not is_signed(request):
        return None
    signed = request.query["X-Amz-SignedHeaders"].split(";")
    names = {name.lower() for name in request.headers}
    if any(name.startswith("x-amz-") and name not in signed for name in names):
        return refusal(403, "AccessDenied")
    checksum = base64.b64encode(hashlib.sha256(request.body).digest()).decode()
    if request.headers.get("x-amz-checksum-sha256", checksum) != checksum:
        return refusal(400, "BadDigest")
    return None


class BucketCluster(Cluster):
    def __init__(self, folder, s3, store=None, certificate=None):
        super().__init__(folder)
        self.store = store
        self.proxy = S3Proxy(s3, certificate)
        self.use_bucket(s3, self.proxy.endpoint)
        self.bucket, self.prefix = self.blob_store.removeprefix("s3://").split("/", 1)

    def close(self):
        super().close()
        self.proxy.close()

    def key_of(self, content):
        return f"{self.prefix}/blobs/{digest_of(content)}"

    def stored(self, content):
        """The object under the content's digest, or None."""
        key = self.key_of(content)
        return self.s3.read(self.bucket, key) if self.s3.objects(self.bucket, key) else None

    def objects(self, folder):
        return self.s3.objects(self.bucket, f"{self.prefix}/{folder}/")

    def open_uploads(self):
        listed = self.s3.client.list_multipart_uploads(Bucket=self.bucket, Prefix=f"{self.prefix}/")
        return listed.get("Uploads", [])

    def reverse(self, content, *flags):
        """Submits a job that needs `content`, and makes a file of it, backwards."""
        (self.work / "data").write_bytes(content)
        return self.muster("submit", *flags, "--set", "inputs=[data]", "--", "sh", "-c", REVERSE)

    def check_reversed(self, submitted, content):
        job = submitted.stdout.strip()
        self.finish(job)
        assert self.fetch(job) == {"out": content[::-1]}
        return job


REVERSE = """python -Sc 'open("out", "wb").write(open("data", "rb").read()[::-1])'"""
