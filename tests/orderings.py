"""Orderings for the tests, each with its key in NumPy."""

import loopy as lp

from argred import Order


def comparison(text, domain="{:}"):
    return lp.make_function(domain, text, lang_version=(2018, 2))


ICAMAX = Order("abs(real(x)) + abs(imag(x))")
IN_TURN = Order(["x", "y"], operands="x, y")
CLOSER = comparison(
    """
    <> first = abs(a_angle - a_target)
    <> second = abs(b_angle - b_target)
    is_less = fmin(first, 360 - first) < fmin(second, 360 - second)
    """
)
SMALLER = Order(less=comparison("is_less = real(a*conj(a)) < real(b*conj(b))"))
DIGIT_SUM = Order(
    less=comparison(
        """
        <> power = 1  {id=one}
        <> lead = 0  {id=zero}
        for k
            lead = lead + (b // power) % 10 - (a // power) % 10  {id=add, dep=one:zero}
            power = 10*power  {dep=add}
        end
        is_less = lead > 0  {dep=add}
        """,
        "{[k]: 0 <= k < 4}",
    )
)


def closeness(angles, target):
    return 180 - abs(abs(angles - target) - 180)


def digit_sum(a):
    return sum(a // 10**k % 10 for k in range(4))
