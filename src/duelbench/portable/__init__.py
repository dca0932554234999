"""The code around a model: from rows to batches, and from its outputs to answers.

Workers import these modules, and a handed-over ``predict.py`` holds their very source. So they
import nothing of duelbench but each other, by ``from ... import name``, and no two modules that
one script holds may define the same name.

A head's module has two functions, each of one row:

- ``decide(row, decoding)`` returns what agreement compares.
- ``answer(row, decoding)`` returns what the script prints.

A head with outputs for each token has a third, ``tokenise(tokenizer, texts, limit)``, which also
marks the tokens that its answer is read from.
"""
