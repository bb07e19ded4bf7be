"""What the tests of jobs with buckets share."""

from contextlib import closing

from s3_proxy import S3Proxy
from s3_server import ACCESS_KEY, SECRET_KEY

KEYS = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}


class Bucket(S3Proxy):
    """A new bucket, which jobs reach through a proxy."""

    def __init__(self, s3):
        super().__init__(s3)
        self.s3 = s3
        self.name = s3.new_bucket()
        self.url = f"s3://{self.name}"
        self.anonymous = ("--env", f"AWS_ENDPOINT_URL={self.endpoint}")
        self.flags = (*self.anonymous, *(word for name in KEYS for word in ("--secret", name)))

    def write(self, objects):
        for key, content in objects.items():
            self.s3.write(self.name, key, content)

    def read(self, prefix=""):
        """The objects' content, by their keys from the prefix on."""
        keys = self.s3.objects(self.name, prefix)
        return {key.removeprefix(prefix): self.s3.read(self.name, key) for key in keys}

    def unfinished_uploads(self):
        return self.s3.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])

    def take_downloads(self):
        return sorted(request.key for request in self.take_requests() if request.is_download)


def set_secrets(cluster, secrets, *flags):
    for name, value in secrets.items():
        cluster.muster(*flags, "secret", "set", name, stdin=None, input=value)


def bucket_with_keys(cluster, s3):
    """A fixture's body."""
    set_secrets(cluster, KEYS)
    with closing(Bucket(s3)) as bucket:
        yield bucket


def cause_of_failure(cluster, *flags, line="echo started"):
    """Of a job that fails on its bucket, before its ranks have started."""
    job = cluster.submit(line, *flags)
    status = cluster.finish(job, code=1)
    assert status["root_cause"]["kind"] == "bucket", status["root_cause"]
    assert [attempt["outcome"] for attempt in status["attempts"]] == ["failed"]
    assert cluster.logs(job) == ""
    assert SECRET_KEY not in str(status)
    return status["root_cause"]["message"]
