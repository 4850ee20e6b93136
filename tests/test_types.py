"""The public functions say what they return."""

import inspect
import typing

import pytest

import argred


@pytest.mark.parametrize("name", [name for name in argred.__all__ if inspect.isfunction(getattr(argred, name))])
def test_public_function_names_its_result(name):
    hints = typing.get_type_hints(inspect.unwrap(getattr(argred, name)))
    assert hints["return"] is not typing.Any
