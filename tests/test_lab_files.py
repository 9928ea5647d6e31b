"""A log reads the same as a table in memory, a MATLAB file, a workbook, a file with no header, and a CSV."""

import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import control
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.data.logs.memory import as_logs
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.settings import LogSettings

A, B = np.array([[0.9, 0.2], [-0.1, 0.8]]), np.array([[0.0], [0.5]])
NAMED = {"state": ["p", "v"], "action": ["u"], "time": "t"}
NUMBERED = {"state": [2, 3], "action": [4], "time": 1}


def logged(rows=200, noise=0.01, seed=0):
    """Columns t, p, v and u, with no more digits than a spreadsheet keeps."""
    rng, x = np.random.default_rng(seed), np.zeros((rows, 2))
    u = rng.uniform(-1, 1, (rows, 1)).round(6)
    for t in range(rows - 1):
        x[t + 1] = A @ x[t] + B @ u[t] + noise * rng.standard_normal(2)
    return np.c_[0.5 * np.arange(rows), x, u].round(12)


ROWS = logged()
COLUMNS = dict(zip("tpvu", ROWS.T, strict=True))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def matlab(path, content, **options):
    scipy.io.savemat(path, content, **options)
    return path


def text(path, rows=ROWS, delimiter=",", above="", mark="."):
    lines = (delimiter.join(repr(cell).replace(".", mark) for cell in row) for row in rows.tolist())
    Path(path).write_text(above + "\n".join(lines) + "\n")
    return path


def read(source, state, action, **others):
    spelled = {name: str(value) if name == "time" else value for name, value in others.items()}
    log = read_logs(as_logs(source), LogSettings(tuple(map(str, state)), tuple(map(str, action)), **spelled))
    return np.c_[log.states, log.actions][:-1], log.dt


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_form_gives_the_same_model(cli):
    sources = [
        (pd.DataFrame(COLUMNS), NAMED),
        (COLUMNS, NAMED),
        (matlab("log.mat", COLUMNS), NAMED),
        (workbook("log.xlsx", log=[list("tpvu"), *ROWS.tolist()]), NAMED),
        (text("bare.dat", delimiter=" "), NUMBERED),
    ]
    flags = "--state p v --action u --time t --history 1 --horizon 5 --run_dir fit"
    assert cli("fit", text("log.csv", above="t,p,v,u\n"), *flags.split())[0] == 0
    expected = koopmanrl.load("fit")
    for source, columns in sources:
        model = koopmanrl.fit(source, **columns, history=1, horizon=5)
        assert isinstance(model, koopmanrl.ForecastModel)
        assert model.tensor.K.tobytes() == expected.tensor.K.tobytes() and model.dt == 0.5


STAMPS = [datetime(2024, 3, 15, 23, 59, 30) + timedelta(seconds=t) for t in COLUMNS["t"]]
FORMS = {
    "column vectors": lambda: (matlab("f", COLUMNS, oned_as="column", appendmat=False), NAMED),
    "version 4": lambda: (matlab("f.mat", COLUMNS, format="4"), NAMED),
    "compressed": lambda: (matlab("f.mat", COLUMNS | {"note": "rig 2", "gain": 3.0}, do_compression=True), NAMED),
    "a struct": lambda: (
        matlab("f.mat", {"run": {"y": ROWS[:, 1:3], "in": {"u": ROWS[:, 3]}}, "t": ROWS[:, 0]}),
        {"state": ["run.y"], "action": ["run.in.u"], "time": "t"},
    ),
    "steps along rows": lambda: (
        matlab("f.mat", {"y": ROWS[:, 1:3].T, "u": ROWS[None, None, :-1, 3], "t": ROWS[:, 0]}),
        {"state": ["y"], "action": ["u"], "time": "t"},
    ),
    "one matrix": lambda: (matlab("f.mat", {"data": ROWS}), NUMBERED),
    "its columns": lambda: (
        matlab("f.mat", {"data": ROWS[:, :3], "more": ROWS.T}),
        {"state": ["data(:,2)", "data(:, 3)"], "action": ["more(4,:)"], "time": "data(:,1)"},
    ),
    "a sheet as people keep it": lambda: (
        workbook(
            "f.xlsx",
            notes=[["Rig 2, Tuesday"]],
            log=[
                [None, "Step test"],
                [],
                [None, "T", "P (m)", "V", "U", "remark"],
                [None, "s", "m", "m/s", "N"],
                *(
                    [None, stamp, p, str(v), u, "a\tb\nc"]
                    for stamp, (_, p, v, u) in zip(STAMPS, ROWS.tolist(), strict=True)
                ),
                [None, "Total", 1, 2, 3],
            ],
        ),
        NAMED,
    ),
    "a sheet by number": lambda: (workbook("f.xlsx", a=[[1, 2]], b=ROWS.tolist()), NUMBERED | {"sheet": ["2"]}),
    "no header, decimal commas": lambda: (text("f.csv", delimiter=";", mark=","), NUMBERED),
    "no header, a title": lambda: (text("f.txt", delimiter="\t", above="Rig 2\n# t p v u\n\n"), NUMBERED),
    "a header as MATLAB writes it": lambda: (text("f.dat", delimiter=" ", above="% Rig 2\n% t p v u\n"), NAMED),
    "a header, but by number": lambda: (text("f.dat", delimiter=" ", above="Time stamp p v u\n"), NUMBERED),
    "cells": lambda: (
        matlab("f.mat", {"c": np.array([*ROWS.T, None], object)[:-1]}),
        {"state": ["c{2}", "c{3}"], "action": ["c{4}"], "time": "c{1}"},
    ),
    "an array": lambda: (ROWS, NUMBERED),
    "a record array": lambda: (pd.DataFrame(COLUMNS).to_records(), NAMED),
    "time as the index": lambda: (
        pd.DataFrame(COLUMNS)
        .drop(columns="t")
        .set_index(pd.DatetimeIndex(STAMPS, name="t", tz="UTC"))
        .convert_dtypes(),
        NAMED,
    ),
    "a vector in each cell": lambda: (
        pd.DataFrame({"t": ROWS[:, 0], "x": list(ROWS[:, 1:3]), "u": ROWS[:, 3]}),
        NAMED | {"state": ["x"]},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_to_the_last_bit(form):
    source, columns = FORMS[form]()
    values, dt = read(source, **columns)
    assert np.array_equal(values, ROWS[:-1, 1:]) and dt == pytest.approx(0.5)


def test_a_header_of_numbers_is_still_a_header():
    pd.DataFrame(ROWS).to_csv("pandas.csv", index=False)
    with pytest.warns(KoopmanWarning, match="line 1 is read as the columns' names"):
        assert np.array_equal(read("pandas.csv", [1, 2], [3])[0], ROWS[:-1, 1:])


def test_a_name_with_a_space_is_pointed_out():
    with pytest.warns(KoopmanWarning, match="the header has 5 words"):
        read(text("f.dat", delimiter=" ", above="Time stamp p v u\n"), ["p"], ["v"])


def test_each_sheet_is_a_log():
    book = workbook(
        "f.xlsx", a=[list("tpvu"), *ROWS[:90].tolist()], b=[list("upvt"), *ROWS[90:, [3, 1, 2, 0]].tolist()]
    )
    log = read_logs(book, LogSettings(("p", "v"), ("u",), sheet=("a", "b")))
    assert log.lengths.tolist() == [90, 110] and np.array_equal(log.states, ROWS[:, 1:3])


def test_mistakes_are_named():
    header, sheet = b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", [list("tpvu"), *ROWS.tolist()]
    Path("new.mat").write_bytes(header + bytes(400))
    Path("cut.mat").write_bytes(Path(matlab("whole.mat", COLUMNS)).read_bytes()[:900])
    Path("cut.xlsx").write_bytes(Path(workbook("two.xlsx", a=sheet, b=sheet)).read_bytes()[:900])
    holed = pd.DataFrame(COLUMNS).convert_dtypes()
    holed.loc[7, "p"] = pd.NA
    for source, columns, message in (
        ("new.mat", NAMED, r"v7\.3.*'-v7'"),
        ("cut.mat", NAMED, "damaged"),
        (matlab("scalar.mat", COLUMNS | {"u": 1.0}), NAMED, "'u' is not a vector"),
        ("cut.xlsx", NAMED, "damaged"),
        ("two.xlsx", NAMED, "several sheets.*--sheet: 'a', 'b'"),
        ("two.xlsx", NAMED | {"sheet": ["c"]}, "unknown sheet 'c'"),
        (workbook("word.xlsx", a=[*sheet[:9], [4, "off", 0, 0], *sheet[10:]]), NAMED, "sheet 'a', line 10: column 'p'"),
        (text("bare.csv"), NAMED, "by number, from 1"),
        ("bare.csv", NUMBERED | {"action": [5]}, "by number: unknown column '5'"),
        (text("error.csv", above="#DIV/0!,1.5,2.5,3.5\n"), NUMBERED, "line 1: column '1' holds '#DIV/0!'"),
        ("bare.csv", NUMBERED | {"sheet": ["a"]}, "unknown sheet 'a'"),
        (holed, NAMED, "the table, index 7: column 'p' is"),
        (COLUMNS | {"p": holed["p"].array}, NAMED, "the table, index 7: column 'p' is"),
        ([COLUMNS, COLUMNS | {"u": ROWS[:50, 3]}], NAMED, "table 2: 'u' has shape"),
        (3, NAMED, "must be a path, a DataFrame"),
    ):
        with pytest.raises(InputError, match=message):
            read(source, **columns)


def test_tables_need_no_pandas():
    script = "import sys, numpy as np, koopmanrl; sys.modules['pandas'] = None; u = np.sin(np.arange(60.0) ** 2);"
    script += (
        "print(koopmanrl.fit({'x': np.cumsum(u) - u, 'u': u}, state='x', action='u', history=1, linear=True).error)"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 1e-9


def test_linearize_gives_the_system_to_python_control():
    rows = logged(noise=0)
    model = koopmanrl.fit(rows, **NUMBERED, history=1, linear=True)
    assert np.allclose(np.hstack(model.linearize([1.0, -2.0], 0.3)), np.hstack([A, B]), atol=1e-8)
    with pytest.raises(InputError, match=r"x must have shape \(2,\)"):
        model.linearize([1.0], [0.0])

    # With a hidden state and a dead time, the response to a small step is that of the model itself.
    late = {"p": rows[:-4, 1], "u": rows[4:, 3]}
    model = koopmanrl.fit(late, state="p", action="u", history=6, dead_time=4, linear=True)
    a, b = model.linearize([0.0], [0.0])
    assert len(a) == len(model.variable_names) and model.dead_time == (4,)
    plant, h = control.ss(a, b, np.eye(len(a))[:1], 0, dt=1), model.history
    expected = model.simulate(np.zeros((h, 1)), np.r_[np.zeros(h - 1), np.ones(30)][:, None])[:, 0]
    assert np.allclose(control.step_response(plant, np.arange(31)).outputs[1:], expected, atol=1e-6)
    assert control.dcgain(plant) == pytest.approx(np.linalg.solve(np.eye(2) - A, B)[0, 0], rel=1e-5)
