"""Lets one rank of a data-parallel training save for all, once another has died.

Just before each update of the weights, every rank sends what it alone holds to two keepers. So at
any moment but during an update, a keeper has the weights after step N, and each rank's state as it
was at that update.

What follows an update (callbacks, logs, an evaluation, a save) may have reached any point on any
rank. So the next attempt replays step N: the framework runs it as usual, and in place of the update
each rank takes its state back. The replay also makes DDP arrange its buckets as it had them, which
decides the order of its sums.
"""


class Doubt(Exception):
    """Why a survivor's save might not lead to an undisturbed run's result. It follows "because"."""
