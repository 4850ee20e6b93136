"""Three orderings of a user's: by a key, by two keys in turn, and by a comparison kernel."""

import loopy as lp
import numpy as np

import argred

rng = np.random.default_rng(0)

# BLAS's icamax: the complex number with the largest |re| + |im|.
z = rng.normal(size=2000).astype(np.float32).view(np.complex64)
largest = argred.argmax(z, order=argred.Order("abs(real(x)) + abs(imag(x))"))
print(f"icamax: z[{largest}] = {z[largest]:.3f}")
assert largest == (abs(z.real) + abs(z.imag)).argmax()

# The earliest day, and on that day the lowest price.
day, price = rng.integers(0, 30, 1000), rng.integers(50, 500, 1000)
by_day_then_price = argred.Order(["day", "price"], operands="day, price")
(days, prices), offers = argred.topk((day, price), 3, largest=False, order=by_day_then_price)
print(f"first offers: {offers}, on the days {days}, at {prices}")
assert np.array_equal(offers, np.lexsort((price, day))[:3])

# The angle that is closest to a target. The comparison takes one element (a_...), then another (b_...).
closer = lp.make_function(
    "{:}",
    """
    <> gap_a = abs(a_angle - a_target)
    <> gap_b = abs(b_angle - b_target)
    is_less = fmin(gap_a, 360 - gap_a) < fmin(gap_b, 360 - gap_b)
    """,
    lang_version=(2018, 2),
)
angles, targets = np.float32([90, 181, 350, 4, 270]), np.float32([0, 356, 200])
closest = argred.argmin((angles, targets[:, None]), axis=1, order=argred.Order(less=closer))
print(f"closest to {targets}: {angles[closest]}")
assert closest.tolist() == [3, 2, 1]

print("all three match the expected results")
