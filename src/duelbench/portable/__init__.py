"""The code around a model: from rows to batches, and from its outputs to answers.

Workers import these modules, and a handed-over ``predict.py`` holds their very source. So they
import nothing of duelbench but each other, by ``from ... import name``, and no two modules that
one script holds may define the same name.

A head's module has two functions of one row. ``decide`` returns what agreement compares, and
``answer`` what the script prints.
"""
