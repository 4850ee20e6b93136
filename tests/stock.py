"""Tools for the tests in compat/, which show what loopy does without argred.

Each of those tests passes as long as loopy behaves in the way that a workaround avoids. When one fails after an
upgrade, look whether the workaround that it names can go.
"""

import functools

import loopy as lp
import numpy as np
import pytest
from support import ON_LOOPY_MAIN, ROOT

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
LINE = "{[i]: 0<=i<8}"


@functools.cache
def _package_source():
    return "".join(path.read_text() for path in ROOT.glob("argred/**/*.py"))


def workaround(*names, not_on_main=False, only_on_main=False):
    """Mark a test as the reason for the classes and functions *names* of the package.

    The flags tell whether only loopy's release or only its main branch behaves so. On the other, the test must fail.
    """

    def decorate(test):
        @functools.wraps(test)
        def run(*args, **kwargs):
            for name in names:
                if not any(f"{word} {name}{sign}" in _package_source() for word in ("def", "class") for sign in "(:"):
                    raise NameError(f"argred has no {name}. Rename it here, or remove the test.")
            try:
                with lp.CacheMode(False):  # a result from the cache comes without its warnings
                    test(*args, **kwargs)
            except (Exception, pytest.fail.Exception) as error:
                raise AssertionError(f"loopy has changed. Look whether {', '.join(names)} is still needed.") from error

        is_spared = not_on_main if ON_LOOPY_MAIN else only_on_main
        return pytest.mark.xfail(is_spared, reason="this loopy differs", raises=AssertionError, strict=True)(run)

    return decorate


def kernel(domains, instructions, args=(...,), **options):
    return lp.make_kernel(domains, instructions, args, lang_version=(2018, 2), **options)


def function(domains, instructions, args=(...,), name="f", **options):
    return lp.make_function(domains, instructions, args, name=name, lang_version=(2018, 2), **options)


def typed(t_unit, dtype=np.float32):
    """Give every input of the entrypoint that lacks a type, but for the sizes, this one."""
    main = t_unit.default_entrypoint
    names = [arg.name for arg in main.args if arg.is_input and arg.dtype is None and arg.name not in main.all_params()]
    return t_unit.with_kernel(lp.add_dtypes(main, dict.fromkeys(names, dtype)))


def source(t_unit, dtype=np.float32):
    return lp.generate_code_v2(typed(t_unit, dtype)).device_code()


def line(statement, dtype=np.float32, args=(...,), **options):
    """The source of a kernel with one loop, over i."""
    return source(kernel(LINE, statement, args, **options), dtype)


def with_callee(statement="[k]: out[k] = f([i]: a[i])", domains="{[i,k]: 0<=i,k<8}", args=(...,), **options):
    """A unit that can call ``f``, which doubles 8 numbers."""
    callee = function("{[c]: 0<=c<8}", "y[c] = 2*x[c]", **options)
    return lp.merge([kernel(domains, statement, args, **options), callee])
