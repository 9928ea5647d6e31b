"""Settings and logs mean the same in every encoding, and bytes that are no text are refused."""

import json

import numpy as np
import pytest

from koopmanrl import InputError
from koopmanrl.core import files
from koopmanrl.core.files import open_text, read_json
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import LogSettings

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
WESTERN = ["x", "Temp °C", "Weg µm", "Größe", "Ölstand", "m/s²", "débit", "Preis €"]
NAMES = [(name, encoding) for name in WESTERN for encoding in [*UNICODE, "cp1252"]]
NAMES += [(name, encoding) for name in ["ω", "Δp", "温度", "скорость"] for encoding in UNICODE]


@pytest.mark.parametrize(("name", "encoding"), NAMES)
def test_small_files_keep_their_names_and_values(tmp_path, name, encoding):
    path = tmp_path / "file"
    for end in ("", "\n"):  # an even number of bytes might be UTF-16
        path.write_bytes((json.dumps({"exp_name": name}, ensure_ascii=False) + end).encode(encoding))
        assert read_json(path) == {"exp_name": name}
        for row in ("{},{}", "{:+.3E},{:+.3E}", '"{}","{}"'):
            path.write_bytes(("\n".join([f"u,{name}", *(row.format(1.5, x) for x in range(8))]) + end).encode(encoding))
            log = read_logs(path, LogSettings((name,), ("u",)))
            assert (log.state_names, log.states[:, 0].tolist(), log.actions[0, 0]) == ((name,), [*range(8)], 1.5)


def long_log(header, last_label):
    """Of several pieces, with two episodes."""
    return header + "".join(f"{i},{-i},a\n" for i in range(60_000)) + f"1,2,{last_label}\n3,4,{last_label}\n"


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.slow(but="cp1252|utf-16-le")
def test_the_first_accent_may_come_late(tmp_path, encoding):
    (path := tmp_path / "log.csv").write_bytes(long_log("x,u,run\n", "ä").encode(encoding))
    log = read_logs(path, LogSettings(("x",), ("u",), "run"))
    assert log.lengths.tolist() == [60_000, 2] and log.states[:, 0].tolist() == [*range(60_000), 1, 3]
    with pytest.raises(InputError, match="line 60002: column 'run' holds 'ä'"):
        path.write_bytes(long_log("x,u,run\n", "ä").replace(",a\n", ",0\n").encode(encoding))
        read_logs(path, LogSettings(("run",), ("u",)))


def test_windows_may_have_added_rows_to_a_long_utf_8_log(tmp_path):
    (path := tmp_path / "log.csv").write_bytes("θ,u,run\n".encode() + long_log("", "ä").encode("cp1252"))
    assert read_logs(path, LogSettings(("θ",), ("u",), "run")).lengths.tolist() == [60_000, 2]


@pytest.mark.parametrize("encoding", UNICODE)
def test_no_piece_ends_within_a_character(tmp_path, monkeypatch, encoding):
    text = "".join(f"{i},{i / 7},température θ 😀\r\n" for i in range(300))
    (path := tmp_path / "log.csv").write_bytes(text.encode(encoding))
    for size in range(1000, 1100, 4):
        monkeypatch.setattr(files, "_PIECE", size)
        with open_text(path) as file:
            assert file.read() == text.replace("\r\n", "\n")


def test_bytes_that_are_no_text_are_refused_by_name(tmp_path):
    (path := tmp_path / "odd.txt").write_bytes(b"x,u\n1,2\n3,\x81\x8d\n")
    for read in (read_json, lambda path: read_logs(path, LogSettings(("x",), ("u",)))):
        with pytest.raises(InputError, match=r"odd\.txt is not text in UTF-8.*Save it as UTF-8"):
            read(path)


def test_labels_in_bytes_stay_apart(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(4.0), u=np.ones(4), run=np.array([b"\xe4", b"\xe4", b"\xf6", b"\xf6"]))
    assert read_logs(tmp_path / "a.npz", LogSettings(("x",), ("u",), "run")).lengths.tolist() == [2, 2]
