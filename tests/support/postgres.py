"""A Postgres server on loopback that requires a password."""

import os
import pwd
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from support.programs import find_free_ports, require_program, wait_until

PASSWORD = "S3CRET-0F-THE-WAREH0USE"


@contextmanager
def run_postgres():
    """Yield the URL, with the password, of the empty database of a new server."""
    user_id = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else os.geteuid()  # Postgres refuses to run as root
    [port] = find_free_ports(1)
    url = f"postgresql://ltv:{PASSWORD}@127.0.0.1:{port}/postgres"
    with TemporaryDirectory() as directory:
        os.chown(directory, user_id, -1)
        Path(directory, "password").write_text(PASSWORD)
        process_options = {"cwd": directory, "user": user_id, "stdout": subprocess.DEVNULL}
        initdb_options = ["-U", "ltv", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([require_program("initdb"), "-D", "data", *initdb_options], check=True, **process_options)
        # Its days differ from those of every workspace in the tests.
        server_options = ["-h", "127.0.0.1", "-p", str(port), "-k", directory, "-F", "-c", "timezone=America/Denver"]
        command = [require_program("postgres"), "-D", "data", *server_options]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **process_options) as server:

            def try_connect():
                assert server.poll() is None
                try:
                    psycopg.connect(url).close()
                except psycopg.OperationalError:
                    return False
                return True

            try:
                wait_until(try_connect)
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)
