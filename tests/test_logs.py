"""The log reader: every way of saving a log gives the clean result, and every fault is named."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from koopmanrl import InputError, KoopmanWarning
from koopmanrl.data.delays import delay_names, delay_transitions
from koopmanrl.data.excitation import check_excitation
from koopmanrl.data.logs import table, text_table
from koopmanrl.data.logs.cells import number
from koopmanrl.data.logs.clock import Clock
from koopmanrl.data.logs.log import Log
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import LogSettings
from koopmanrl.data.logs.time_stamps import regular_steps

CLEAN = """run,t,angle,speed,volts
1,0.0,0.5,-1200.25,1.5
1,0.1,0.25,2.5,-0.5
1,0.2,0.125,3.5,0.75
2,0.0,-0.5,4.5,2.5
2,0.1,-0.25,5.5,3.5
"""
STATES = [[0.5, -1200.25], [0.25, 2.5], [0.125, 3.5], [-0.5, 4.5], [-0.25, 5.5]]
ACTIONS = [[1.5], [-0.5], [-0.5], [2.5], [2.5]]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
COLUMNS = {"state": ("angle", "speed"), "action": ("volts",), "episode": "run", "time": "t"}


@pytest.fixture
def read(tmp_path):
    def read(content, **changes):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_logs([path], LogSettings(**COLUMNS | changes))

    return read


def assert_clean(log):
    assert (log.states.tolist(), log.actions.tolist(), log.lengths.tolist()) == (STATES, ACTIONS, [3, 2])
    assert log.dt == pytest.approx(0.1)


def table_text(time, episode=None):
    episode = [1] * len(time) if episode is None else episode
    return HEADER + "\n" + "".join(f"{e},{t},{i},0,{-i}\n" for i, (e, t) in enumerate(zip(episode, time, strict=True)))


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "# " + CLEAN.replace(",", "   "),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1200,", "1.200,"),
    "quoted decimal commas": "".join('"' + '","'.join(line.split(";")) + '"\n' for line in GERMAN.splitlines()),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-le"),
    "windows-1252": ("Prüfstand 3\n" + CLEAN).encode("cp1252"),
    "padded label": CLEAN.replace("\n1,0.0", "\n1\x00,0.0"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": 'Rig 3: "angle, speed and volts\nrun t angle speed volts were logged\n\n' + CLEAN,
    "units": f"{HEADER}\n-,s,rad,1/s,V\n{BODY}",
    "units in names": "run,t (s),angle [rad],speed (1/s),volts (V)\n" + BODY,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "comments": CLEAN.replace("\n", "\n# all well\n"),
    "spaces and case": " Run , T ,ANGLE,  Speed,Volts \n" + BODY.replace(",", " , "),
    "trailing delimiter": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "notes": f"{HEADER},note\n" + BODY.replace("\n", ',"two\nlines, and a comma"\n'),
    "no last action": CLEAN.replace(",0.75", ",").replace(",5.5,3.5\n", ",5.5"),
    "minus sign": CLEAN.replace("-", "−"),
    "totals": CLEAN + "Total,0.4,0.125,-1184.25,7.75\n",
    "joined files": CLEAN.replace("2,0.0", f"{HEADER}\n2,0.0"),
    "clock": CLEAN.replace("\n1,0.", "\n1,12:00:07.").replace("\n2,0.", "\n2,12:30:00."),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_log_as_people_save_it_is_the_clean_log(read, name):
    assert_clean(read(SAVED[name]))


@pytest.mark.parametrize("name", ["clean", "notes", "blank rows", "decimal commas"])
def test_blocks_may_end_anywhere(read, monkeypatch, name):
    monkeypatch.setattr(text_table, "_BLOCK", 45)
    assert_clean(read(SAVED[name]))


@pytest.mark.parametrize("changes", [{"episode": None}, {}])
def test_episodes_end_where_time_restarts_or_the_label_changes(read, changes):
    assert_clean(read(CLEAN, **changes))
    assert read(CLEAN, time=None).lengths.tolist() == [3, 2]


def test_episodes_and_time_can_be_switched_off(read):
    assert read(CLEAN, episode="none", time="none").lengths.tolist() == [5]


def test_episodes_that_take_turns_are_gathered(read):
    rows = BODY.splitlines()
    assert_clean(read("\n".join([HEADER, *(rows[i] for i in (0, 3, 1, 4, 2))])))


def test_skip_rows_counts_from_each_episode_and_not_from_each_gap(read):
    time = [*range(30), *range(40, 70), *range(10)]
    log = read(table_text(time, [1] * 60 + [2] * 10).replace("1,0,0,0,0", "1,0,0,warming up,0"), skip_rows=3)
    assert log.lengths.tolist() == [27, 30, 7]
    assert [states[0, 0] for states, _ in log.segments] == [3, 30, 63]


def test_gaps_split_drops_only_the_steps_that_need_the_cell(read):
    text = table_text(range(12)).replace("1,3,3,0", "1,3,,0").replace(",-8\n", ",NaN\n")
    log = read(text, gaps="split")
    assert [states[:, 0].tolist() for states, _ in log.segments] == [[0, 1, 2], [4, 5, 6, 7, 8], [9, 10, 11]]


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        (CLEAN.replace(",2.5,-", ",,-"), {}, "log.csv, line 3: column 'speed' is empty. Fill it, or pass --gaps split"),
        ("Title\n\n" + CLEAN.replace(",-0.5\n", ",\n"), {}, "line 5: column 'volts' is empty"),
        (SAVED["notes"].replace("4.5", "4.5x"), {}, "line 8: column 'speed' holds '4.5x'"),
        (CLEAN.replace("0.5,-1200.25", "oops,-1200.25"), {}, "line 2: column 'angle' holds 'oops'"),
        (CLEAN.replace("4.5", "inf"), {}, "line 5: column 'speed' holds 'inf'"),
        (CLEAN.replace("2,0.1", ",0.1"), {}, "line 6: column 'run' is empty"),
        (CLEAN.replace("1,0.1", "1,soon"), {}, "line 3: column 't' holds 'soon'"),
        (GERMAN.replace("4,5", "4.5"), {}, "line 5: column 'speed' holds '4.5'.*--decimal"),
        (CLEAN, {"action": ("volt",)}, "line 1: unknown column 'volt'. Did you mean 'volts'"),
        (CLEAN, {"action": ("Angle",)}, "'angle' and 'Angle' are both column 3"),
        (CLEAN, {"action": ("angle",)}, "'angle' is named twice"),
        (CLEAN, {"state": ()}, "--state COLUMN"),
        (CLEAN.replace("volts", "volts,volts"), {}, "line 1: 'volts' could be column 5 .* and 6"),
        (CLEAN.replace(".", ","), {}, "line 2, column 6: the row has 9 cells.*decimal commas"),
        ("run;t;angle;speed;volts\n1;0;1,250;2;3\n1;1;2,500;2;3\n", {}, "line 2, column 'angle'.*'1,250'.*--decimal"),
        (table_text(range(9)).replace(",-1\n", ',"-1\n'), {}, "line 3: a quotation mark is not closed"),
        (table_text([3, 1, 4, 2, 7, 5, 9, 6, 8]), {}, "line 3: column 't' goes back"),
        (table_text([5] * 9), {}, "no steady time step"),
        (CLEAN, {"skip_rows": 2}, "--skip_rows 2 leaves no step"),
        (BODY, {}, "found no header"),
        (HEADER, {}, "has no data rows"),
        ("", {}, "is empty"),
        (b"PAR1 and no more", {}, "not a Parquet file"),
        (b"PK\x03\x04 and no more", {}, "not an NPZ file"),
        (bytes(range(128)), {}, "log.csv is not (a table|text)"),
    ],
)
def test_a_fault_is_named_with_its_place(read, content, changes, message):
    with pytest.raises(InputError, match=message):
        read(content, **changes)


def test_the_decimal_flag_settles_an_ambiguous_file(read):
    log = read("run;t;angle;speed;volts\n1;0;1,250;2;3\n1;1;2,500;2;3\n", decimal="comma")
    assert log.states[:, 0].tolist() == [1.25, 2.5]


def test_several_files_must_be_distinct_and_share_a_time_step(tmp_path):
    for name, step in (("a", 1), ("b", 1), ("slow", 2)):
        (tmp_path / name).write_text(table_text(range(0, 6, step)))
    settings = LogSettings(**COLUMNS)
    assert read_logs([tmp_path / "a", tmp_path / "b"], settings).lengths.tolist() == [6, 6]
    for other, message in (("a", "given twice"), ("slow", "time step of 2"), ("absent", "cannot read"), ("", "folder")):
        with pytest.raises(InputError, match=message):
            read_logs([tmp_path / "a", tmp_path / other], settings)


def test_a_log_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 100)
    assert len(read(table_text(range(100))).states) == 100
    for rows in (101, 1000):
        with pytest.raises(InputError, match="over the limit of 100 rows"):
            read(table_text(range(rows)))


def test_npz_and_parquet_give_the_same_log(tmp_path):
    columns = dict(zip(HEADER.split(","), np.loadtxt(BODY.splitlines(), delimiter=",").T, strict=True))
    np.savez(tmp_path / "a.npz", **columns)
    stamps = (columns["t"] * 1000).round().astype("datetime64[ms]")
    typed = {"run": pa.array(list("aaabb")).dictionary_encode(), "t": stamps, "volts": [1.5, -0.5, None, 2.5, None]}
    pyarrow.parquet.write_table(pa.table(columns | typed | {"x": STATES}), tmp_path / "a.parquet")
    for name in ("a.npz", "a.parquet"):
        assert_clean(read_logs(tmp_path / name, LogSettings(**COLUMNS)))
    listed = read_logs(tmp_path / "a.parquet", LogSettings(**COLUMNS | {"state": ("x",)}))
    assert_clean(listed)
    assert listed.state_names == ("x_0", "x_1")
    with pytest.raises(InputError, match=r"a\.parquet, row 3: column 'volts' is missing"):
        read_logs(tmp_path / "a.parquet", LogSettings(("volts",), ("speed",), "run"))


def test_npz_episodes_may_lie_along_the_first_axis_and_pickles_are_refused(tmp_path):
    x, u = np.arange(24.0).reshape(3, 4, 2), np.arange(9.0).reshape(3, 3, 1)
    np.savez(tmp_path / "a.npz", x=x, u=u, short=u[:2], objects=np.array([{}, {}]))
    log = read_logs(tmp_path / "a.npz", LogSettings(("x",), ("u",)))
    np.testing.assert_array_equal([states for states, _ in log.segments], x)
    np.testing.assert_array_equal([actions for _, actions in log.segments], u)
    for name, message in (("short", "a row for each step"), ("objects", "plain numbers")):
        with pytest.raises(InputError, match=message):
            read_logs(tmp_path / "a.npz", LogSettings(("x",), (name,)))


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_numbers_are_read_exactly_with_either_mark(value):
    assert number(repr(value), ".") == number(repr(value).replace(".", ","), ",") == value


@pytest.mark.parametrize(
    "stamp", ["2024-03-15T14:00:02.5Z", "15.03.2024 14:00:02,5", "3/15/2024 2:00:02.5 PM", "15 Mar 2024 14:00:02.5"]
)
def test_dates_are_read_as_seconds(stamp):
    assert Clock()(stamp, ".") == 1_710_511_202.5


@pytest.mark.parametrize("dt", [1 / 128, 0.001, 0.0033, 0.0099, 0.01, 0.0104, 0.0125, 1 / 60, 0.025])
@pytest.mark.parametrize("form", [".2f", ".5g"])
def test_rounded_stamps_hold_no_gap_and_hide_no_long_one(dt, form):
    time = np.arange(20_000) * dt + 0.2 * (np.arange(20_000) > 15_000)
    stamps = np.array([float(format(t, form)) for t in time])
    assert np.flatnonzero(~regular_steps(stamps, np.ones(19_999, bool))).tolist() == [15_000]


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.1]), st.sampled_from([0.0, 1.7e9]))
def test_every_lost_row_is_a_gap(seed, jitter, start):
    rng = np.random.default_rng(seed)
    kept = np.flatnonzero(rng.random(600) > 0.05)
    time = start + 0.01 * (kept + rng.uniform(-jitter, jitter, len(kept)))
    np.testing.assert_array_equal(regular_steps(time, np.ones(len(kept) - 1, bool)), np.diff(kept) == 1)


def test_delay_coordinates_run_from_the_newest_state_to_the_oldest_action():
    rows = np.arange(9.0)[:, None]
    log = Log(np.hstack([rows, 10 + rows]), -rows, np.array([5, 4]), ("a", "b"), ("u",))
    data = delay_transitions(log, 3)
    assert data.x[0].tolist() == [2, 12, 1, 11, 0, 10, -1, 0]
    assert data.x_next[0].tolist() == data.x[1].tolist()
    assert (data.u[:, 0].tolist(), data.first.tolist()) == ([-2, -3, -7], [True, False, True])
    assert delay_names(("a", "b"), ("u",), 2, 2) == ("a", "b", "a[t-1]", "b[t-1]", "u[t-1]")
    with pytest.raises(InputError, match="needs 6 rows"):
        delay_transitions(log, 5)


def test_actions_that_do_not_excite_are_named(recwarn):
    x, noise = np.random.default_rng(0).normal(size=(2, 500, 1))

    def check(*actions):
        check_excitation(Log(x, np.hstack(actions), np.array([500]), ("x",), ("u", "v")[: len(actions)]), 1)

    check(-2 * x + 0.2 * noise)
    check(np.sign(noise))
    assert not recwarn
    for actions, cause in (
        ([0 * x], "never changes"),
        ([np.clip(-2 * x, -1, 1)], "follows from the state"),
        ([x - np.roll(x, 1)], "follows from the last few"),
        ([noise, 3 * noise], "follows from the other actions"),
    ):
        with pytest.warns(KoopmanWarning, match=f"do not excite the system: '[uv]' {cause}"):
            check(*actions)
