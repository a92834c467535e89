"""Responses that SeaweedFS cannot be made to give, from a local server with scripted responses."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.s3 import ObjectChangedError, S3Credentials, S3Prefix, resolve_credentials


@pytest.fixture(scope="module")
def scripted_server():
    """A URL, and the statuses and bodies that answer its next requests. A body can repeat {path} or {authorization}."""
    responses = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = responses.pop(0)
            body = body.replace(b"{path}", self.path.encode())
            body = body.replace(b"{authorization}", self.headers.get("Authorization", "").encode())
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", responses
        server.shutdown()


@pytest.fixture
def scripted_bucket(scripted_server):
    url, responses = scripted_server
    return S3Prefix("s3://team/ltv", S3Credentials("key", "secret", endpoint_url=url)), responses


@pytest.fixture
def without_aws_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def format_error(code):
    return f"<Error><Code>{code}</Code></Error>".encode()


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [(format_error("NoSuchKey"), FileNotFoundError), (format_error("NoSuchBucket"), OSError), (b"No route", OSError)],
)
def test_only_a_missing_key_is_a_missing_file(scripted_bucket, body, expected_error):
    bucket, responses = scripted_bucket
    responses.append((404, body))
    with pytest.raises(OSError) as raised:
        bucket.read_object("standing.json")
    assert raised.type is expected_error and "credentials" not in str(raised.value)


def test_a_key_with_an_empty_segment_is_listed_and_read_verbatim(scripted_bucket):
    bucket, responses = scripted_bucket
    entry = "<Key>ltv//a//b.csv</Key><ETag>1</ETag><LastModified>1970-01-01T00:01:00Z</LastModified>"
    responses += [
        (200, f"<ListBucketResult><Contents>{entry}</Contents></ListBucketResult>".encode()),
        (200, b"{path}"),
    ]
    assert bucket.list_objects() == {"/a//b.csv": ("1", 60)}
    assert bucket.read_object("/a//b.csv")[0] == b"/team/ltv//a//b.csv"


def test_a_retried_conditional_write_recognizes_its_own_content(scripted_bucket):
    bucket, responses = scripted_bucket
    conflict = (412, format_error("PreconditionFailed"))
    responses += [(503, b""), conflict, (200, b"mine"), conflict, (200, b"another's")]
    bucket.put_object_if_unchanged("standing.json", b"mine", '"etag"')
    with pytest.raises(ObjectChangedError):
        bucket.put_object_if_unchanged("standing.json", b"mine", '"etag"')
    assert responses == []


def test_given_keys_are_not_mixed_with_the_session_token_of_the_environment(monkeypatch):
    variables = {
        "ACCESS_KEY_ID": "a",
        "SECRET_ACCESS_KEY": "b",
        "SESSION_TOKEN": "c",
        "ENDPOINT_URL_S3": "d",
        "REGION": "e",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert resolve_credentials("s3://team", None) == S3Credentials(*"abcde")
    credentials = resolve_credentials("s3://team", S3Credentials("my-key", "my-secret"))
    assert credentials == S3Credentials("my-key", "my-secret", None, "d", "e")
    assert "my-" not in repr(credentials)


@pytest.mark.usefixtures("without_aws_variables")
def test_a_profile_does_not_replace_the_role_in_the_environment(scripted_server, tmp_path, monkeypatch):
    url, responses = scripted_server
    keys = "aws_access_key_id = personal\naws_secret_access_key = secret\n"
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws" / "credentials").write_text(f"[default]\n{keys}")
    (tmp_path / ".boto").write_text(f"[Credentials]\n{keys}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_PROFILE", "absent")
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)
    role = {"AccessKeyId": "role", "SecretAccessKey": "secret", "Token": "token", "Expiration": "2999-01-01T00:00:00Z"}
    responses += [(200, json.dumps(role).encode()), (200, b"{authorization}")]
    authorization, _ = S3Prefix("s3://team", S3Credentials(endpoint_url=url, region="eu-west-1")).read_object("a")
    assert b"Credential=role/" in authorization and b"/eu-west-1/s3/" in authorization


@pytest.mark.usefixtures("without_aws_variables")
def test_a_misspelt_role_variable_is_no_role(monkeypatch):
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN", "token")
    with pytest.raises(InvalidInputError, match="needs credentials"):
        resolve_credentials("s3://team", None)
