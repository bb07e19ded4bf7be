"""What stays out of a workdir for being private. Every client is held to this one table."""

import json
from typing import NamedTuple


class Link(NamedTuple):
    target: str


class Case(NamedTuple):
    """Files are {path: content}. The .musterignore is sent too."""

    behind: dict
    sent: dict
    musterignore: str = ""


def pem(kind):
    return f"-----BEGIN {kind}-----\nZHVtbXk=\n-----END {kind}-----\n"


def named(*paths):
    return dict.fromkeys(paths, "dummy\n")


KEY = pem("OPENSSH PRIVATE KEY")
CERTIFICATE = pem("CERTIFICATE")
ACCOUNT = json.dumps({"type": "service_account", "private_key": pem("PRIVATE KEY")}, indent=2)
CONNECTION = {"version": 1, "address": "127.0.0.1:1", "token": "dummy", "ca": CERTIFICATE}
CONNECTION_TEXT = "".join(f"{key}: {json.dumps(value)}\n" for key, value in CONNECTION.items())
KUBECONFIG = "apiVersion: v1\nkind: Config\nusers:\n- user:\n    token: dummy\n"

CASES = {
    "folders": Case(
        named(".ssh/config", ".aws/sso/cache/a.json", ".gnupg/a", ".kube/config", ".azure/a")
        | named("deep/.ssh/a", ".config/gcloud/a.db", ".config/muster/config.yaml"),
        named("ssh/config", "a.ssh/a", ".sshd/a", ".config/other/a", "aws/train.py"),
    ),
    "files": Case(
        named(".netrc", "_netrc", ".git-credentials", ".pypirc", ".pgpass", "kaggle.json")
        | named(".docker/config.json", ".cache/huggingface/token", "sub/.huggingface/token")
        | named("netrc", ".streamlit/secrets.toml", ".dvc/config.local")
        | named("id_rsa", "keys/id_ed25519", "client.p12", "line\nend/.netrc"),
        named("config.json", ".docker/Dockerfile", "token", "id_rsa.pub", "my.netrc")
        | named(".streamlit/config.toml", ".dvc/config"),
    ),
    "keys": Case(
        {
            "deploy": KEY,
            "notes.txt": "\ufeff\r\n" + pem("RSA PRIVATE KEY").replace("\n", "\r\n"),
            "tls.key": pem("ENCRYPTED PRIVATE KEY"),
            "both.crt": CERTIFICATE + pem("EC PRIVATE KEY"),
            "exported.pem": "subject=CN=a\n" + pem("PRIVATE KEY"),
            "me.asc": pem("PGP PRIVATE KEY BLOCK"),
            "age.txt": "# created: today\nAGE-SECRET-KEY-1DUMMYDUMMYDUMMY\n",
            "ed25519.der": bytes.fromhex("302e020100300506032b657004220420") + b" " * 32,
            "rsa": bytes.fromhex("30820108020100028201") + bytes(258),
            "locked.der": bytes.fromhex("3081a0305706092a864886f70d01050d") + bytes(147),
            "windows": KEY.encode("utf-16"),
        },
        {
            "ca.pem": CERTIFICATE,
            "public.pem": pem("PUBLIC KEY"),
            "public.der": bytes.fromhex("302a300506032b6570032100") + bytes(32),
            "ca.der": bytes.fromhex("308201083081c0a003020102") + bytes(256),
            "answers.key": "1 a\n2 b\n",
            "test_keys.py": f'KEY = """\n{KEY}"""\n',
            "README.md": f"# Keys\n\n{KEY}",
        },
    ),
    "clouds": Case(
        {
            "project-1a2b3c.json": ACCOUNT,
            "adc.json": '{"type": "authorized_user", "refresh_token": "dummy"}',
            "profiles": "[default]\naws_access_key_id = a\naws_secret_access_key = dummy\n",
            "ada_accessKeys.csv": "\ufeffAccess key ID,Secret access key\na,dummy\n",
            "bob_accessKeys.csv": "User name,Access key ID,Secret access key\nb,a,dummy\n",
            "bob_credentials.csv": "User name,Password,Console sign-in URL\nb,dummy,c\n",
            "rootkey.csv": "AWSAccessKeyId=a\r\nAWSSecretKey=dummy\r\n",
            "prod.yaml": KUBECONFIG,
            "hf.txt": "hf_" + "x" * 34 + "\n",
            ".npmrc": "//registry.example.invalid/:_authToken=dummy\n",
        },
        {
            "users.csv": "User name,Age\nada,Secret access key\n",
            "schema.json": '{"properties": {"private_key": {"type": "string"}}}',
            "tokenizer_config.json": '{"pad_token": "<pad>", "address": "none"}',
            "map.yaml": KUBECONFIG.replace("Config", "ConfigMap"),
            "web/.npmrc": "engine-strict=true\n",
        },
    ),
    "muster": Case(
        {
            "ada.yaml": CONNECTION_TEXT,
            "admin.yaml.bak": CONNECTION_TEXT,
            "as-json.yml": json.dumps(CONNECTION),
            "monday.backup": "muster backup 1\n" + "x" * 20_000,
            "secrets.key": "muster-secret-key-1 00\n",
        },
        {"job.yaml": "command: train --token x\nname: address\n"},
    ),
    "links": Case(
        {".netrc": Link("dotfiles/logins"), ".aws": Link("dotfiles/aws"), "key": KEY}
        | named("dotfiles/logins", "dotfiles/aws/config"),
        {"to-key": Link("key")} | named("dotfiles/aws-notes"),
    ),
    "asked-for": Case(
        named(".ssh/id_rsa", ".pypirc") | {"other/a.pem": KEY},
        named(".netrc", "sub/.netrc", ".ssh/known_hosts", ".aws/config", ".kube/cache/a", "id_dsa")
        | {"certs/a.pem": KEY, "ada.yaml": CONNECTION_TEXT, "sa.json": ACCOUNT},
        "!.netrc \r\n!.ssh/known_hosts\n!.aws/\n!.kube/**\n!id_d*\n"
        "!certs/*.pem\n!/ada.yaml\n!sa.json",
    ),
    "not-asked-for": Case(
        named(".ssh/a", ".netrc") | {"src/sa.json": ACCOUNT, "admin.yaml": CONNECTION_TEXT},
        named("src/a.json"),
        "*\n!*/\n!*.json\n!*.yaml\n!src/**\n!.*\n",
    ),
    "among-data": Case(
        {"data/deep/er/deploy": KEY, "data/sa-key.json": ACCOUNT, "data/zz.pem": KEY},
        {f"data/{i}.json": json.dumps({"text": "x" * 40}) for i in range(2100)},
    ),
}


def lay_out(top):
    """Gives each case a folder, and returns the paths that are to be sent."""
    sent = set()
    for name, case in CASES.items():
        rules = {".musterignore": case.musterignore}
        sent |= {f"{name}/{path}" for path in case.sent | rules}
        for path, content in (case.behind | case.sent | rules).items():
            file = top / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Link):
                file.symlink_to(content.target)
            else:
                file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return sent
