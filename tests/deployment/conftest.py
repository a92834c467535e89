"""SeaweedFS as the S3-compatible server."""

import json
import os
import subprocess
import uuid

import httpx
import pytest
from support.programs import find_free_ports, require_program, wait_until

from ltv_ranker.s3 import S3Prefix

ACCESS_KEY_ID = "K3Y-0F-THE-TEAM"
SECRET_ACCESS_KEY = "S3CRET-0F-THE-TEAM"


@pytest.fixture(scope="session")
def endpoint(tmp_path_factory):
    weed = require_program("weed")
    directory = tmp_path_factory.mktemp("seaweed")
    identity = {
        "name": "ltv",
        "credentials": [{"accessKey": ACCESS_KEY_ID, "secretKey": SECRET_ACCESS_KEY}],
        "actions": ["Admin"],
    }
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("s3", "master", "volume", "filer")
    port_options = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
    ports = dict(zip(port_options, find_free_ports(len(port_options)), strict=True))
    options = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -dir=. -s3 -s3.config=s3.json -master.volumeSizeLimitMB=64"
    options += " -master.telemetry=false -s3.port.iceberg=0 -volume.max=50"
    command = [weed, "server", *options.split(), *(f"-{name}={port}" for name, port in ports.items())]
    with (
        (directory / "log").open("wb") as log_file,
        subprocess.Popen(command, cwd=directory, stdout=log_file, stderr=log_file) as server,
    ):

        def try_create_bucket():
            assert server.poll() is None, (directory / "log").read_text()[-2000:]
            try:
                httpx.get(f"http://127.0.0.1:{ports['s3.port']}")
                return httpx.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/team/").is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(try_create_bucket)
            yield f"http://127.0.0.1:{ports['s3.port']}"
        finally:
            server.kill()


@pytest.fixture
def bucket(endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "ACCESS_KEY_ID": ACCESS_KEY_ID,
        "SECRET_ACCESS_KEY": SECRET_ACCESS_KEY,
        "ENDPOINT_URL": endpoint,
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return S3Prefix(f"s3://team/{uuid.uuid4().hex}")
