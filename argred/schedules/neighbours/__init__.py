"""The kernels of ``nearest``: filter, then check.

A *sweep* (``cpu.py``, or ``scan.py`` for a few points) scores every pair by one of the *forms* in
``forms.py``, and keeps the best for each point in the lists of ``lists.py`` or ``keepers.py``. ``check.py`` works out
the exact distances of those, and flags each point for which the bound cannot rule out all others. A later sweep
takes those: on a CPU a second filter, without the copies that ``twins.py`` finds, and at last one in the exact form.
``cpu_pairs.py`` is a coarser and quicker first filter. For the nearest centre in a few dimensions,
``grid_search.py`` goes ahead of all these, and settles most points by itself.
``rescaling.py`` mends the results for float64 data whose sums leave the range.

The files ``gpu*.py`` have a GPU's sweeps and checks, for the same forms.
"""
