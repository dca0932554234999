"""``tune``: find the fastest setup of one model that keeps its answers, and hand it over.

``loading`` makes a ``job``. The ``search`` then asks ``steps`` what is most worth doing, given the
``standings``, has the ``bench`` do it, and adds the outcome to the ``findings``. ``deciding`` races
the best again, has ``loads`` confirm any capacity, and hands the winner over. ``tuner`` puts all
that together.
"""
