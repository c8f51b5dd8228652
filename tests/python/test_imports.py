"""Waiting for a module's import, as every loaded library does for DTensor and the FLOP counter."""

import functools
import importlib
import sys

from opforge._support.imports import when_imported


def test_any_number_of_libraries_may_wait_for_one_import(tmp_path, monkeypatch):
    (tmp_path / "awaited.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    finders, done = list(sys.meta_path), []
    monkeypatch.setattr(sys, "meta_path", list(finders))
    count = sys.getrecursionlimit()
    cancellations = [when_imported("awaited", functools.partial(done.append, i)) for i in range(count)]
    cancellations[0]()
    assert done == []

    importlib.import_module("awaited")
    assert done == list(range(1, count))
    assert sys.meta_path == finders
    cancellations[1]()  # too late, and harmless
    when_imported("awaited", done.clear)
    assert done == []
