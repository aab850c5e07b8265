"""`tritflow flash` with the real ssh client, against a loopback server and the emulated board."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
import threading
from types import SimpleNamespace

import asyncssh
import pytest

from tritflow.cli import main
from tritflow_sim.emulator.launch import install_emulator, write_emulated_bitstream


@pytest.fixture
def board(tmp_path, install_program):
    """A loopback server with its own home directory, whose `python3` is the emulated board's."""
    if not shutil.which("ssh"):
        pytest.skip("the OpenSSH client is not installed")
    home, commands = tmp_path / "home", []
    home.mkdir()
    python, environment = install_emulator(tmp_path, "3.1")
    install_program("python3", f'exec {shlex.join(python)} "$@"')
    install_program("sudo", 'exec "$@"')
    environment |= {"HOME": str(home), "PATH": os.environ["PATH"]}

    async def handle_session(session):
        commands.append(session.command)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        shell = await asyncio.create_subprocess_shell(
            session.command, cwd=home, env=environment, **pipes
        )
        sent = await session.stdin.read() if "tar -x" in session.command else b""
        out, errors = await shell.communicate(sent)
        session.stdout.write(out)
        session.stderr.write(errors)
        session.exit(shell.returncode)

    host_key, user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    user_key.write_private_key(tmp_path / "key")
    (tmp_path / "key").chmod(0o600)

    async def start_server():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_host_keys=[host_key],
            authorized_client_keys=asyncssh.import_authorized_keys(
                user_key.export_public_key().decode()
            ),
            process_factory=handle_session,
            encoding=None,
            config=None,
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(start_server())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    (tmp_path / "known_hosts").write_bytes(b"board " + host_key.export_public_key())
    (tmp_path / "config").write_text(
        f"HostName 127.0.0.1\nPort {server.get_port()}\nHostKeyAlias board\nBatchMode yes\n"
        f'IdentityFile "{tmp_path}/key"\nIdentitiesOnly yes\nIdentityAgent none\n'
        f'UserKnownHostsFile "{tmp_path}/known_hosts"\n'
    )

    def flash(build, *options, host="xilinx@board"):
        ssh = shlex.join(["ssh", "-F", str(tmp_path / "config")])
        return main(["flash", str(build.folder), f"--host={host}", "--ssh", ssh, *options])

    yield SimpleNamespace(home=home, commands=commands, flash=flash, key=tmp_path / "key")
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    server.close()
    loop.close()


@pytest.fixture
def flashable_build(build_copy):
    write_emulated_bitstream(build_copy, build_copy.folder, "3.1")
    return build_copy


def test_flash_copies_loads_tests_and_measures(board, flashable_build, capfd):
    directory = "my $(touch x) 'radar'"
    assert board.flash(flashable_build, "--folder", directory) == 0
    output = capfd.readouterr().out
    assert "Self-test passed at 100 MHz" in output
    assert int(output.split("Measured ")[1].split()[0].replace(",", "")) > 0
    assert [path.name for path in board.home.iterdir()] == [directory]
    assert (board.home / directory / "example.ipynb").exists()


def test_wrong_bitstream_fails_and_edited_notebook_is_kept(
    board, flashable_build, other_build, capfd
):
    previous_directory = board.home / "tritflow"
    previous_directory.mkdir()
    for name in "tritflow_driver.py", "example.ipynb", "bitstream.json":
        (previous_directory / name).write_text("earlier")
    write_emulated_bitstream(other_build, flashable_build.folder, "3.1")
    assert board.flash(flashable_build) == 1
    message = capfd.readouterr().err
    assert "the self-test failed" in message and "Traceback" not in message
    assert (previous_directory / "example.ipynb").read_text() == "earlier"


def test_directory_with_unrelated_files_is_not_modified(board, flashable_build, capfd):
    (board.home / "manifest.json").write_text("mine")
    assert board.flash(flashable_build, "--folder", ".") == 1
    assert "did not write" in capfd.readouterr().err
    assert [(p.name, p.read_text()) for p in board.home.iterdir()] == [("manifest.json", "mine")]


def test_rejected_login_is_reported(board, flashable_build, capfd):
    asyncssh.generate_private_key("ssh-ed25519").write_private_key(board.key)
    assert board.flash(flashable_build) == 1
    assert "could not reach or log in to xilinx@board" in capfd.readouterr().err


def test_invalid_arguments_are_rejected_before_connecting(board, flashable_build, capfd):
    for host in "", "-V":
        assert board.flash(flashable_build, host=host) == 1
        assert "host: expected" in capfd.readouterr().err
    record = flashable_build.folder / "bitstream.json"
    for text, expected_message in [
        (
            json.dumps(flashable_build.manifest | {"slack_ns": 1, "fingerprint": "0"}),
            "earlier compile",
        ),
        (
            json.dumps(flashable_build.manifest | {"slack_ns": 1, "board": "kv260"}),
            "earlier compile",
        ),
        ("[", "corrupt"),
    ]:
        record.write_text(text)
        assert board.flash(flashable_build) == 1
        assert expected_message in capfd.readouterr().err
    (flashable_build.folder / "tritflow.bit").unlink()
    assert board.flash(flashable_build) == 1
    assert "run `tritflow bitstream" in capfd.readouterr().err
    assert not board.commands
