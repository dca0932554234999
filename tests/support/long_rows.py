"""Tokenises very long rows in a process of its own, and prints what it found as JSON."""

import json
import random
import sys

import tokenizers
from transformers import PreTrainedTokenizerFast

from duelbench.portable import texts as portable
from duelbench.protocol.job import Job
from duelbench.worker.backend import Unsupported
from duelbench.worker.checkpoint import Checkpoint
from duelbench.worker.inputs.texts import Texts

LIMIT = 33  # odd, so that a pair cannot share it evenly
KINDS = ("BertWordPieceTokenizer", "ByteLevelBPETokenizer", "SentencePieceUnigramTokenizer")
WORDS = ["ba", "de", "fo", "gun", "kin", "x,", "é\n", "1234"]


def words(count, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


portable.VERY_LONG_CHARACTERS = 1000  # so that short rows try the same code
LONG = words(2500)
ROWS = {
    "alone": [LONG],
    "first of a pair": [LONG, "ba de"],
    "second of a pair": [words(40), LONG],
    "beside a longer one": [words(300), words(301, 1)],
    "beside a long one": [LONG, words(100, 1)],
    "after much white space": [" " * 3000 + LONG],
    "without white space": ["".join(LONG.split())],
    "of few tokens": ["ba" + " " * 3000 + "de"],
    "cut on the left": [LONG],
}


class Counting:
    """A real tokeniser, which counts the characters that it is given."""

    def __init__(self, tokenizer):
        self.tokenizer, self.truncation_side, self.read = tokenizer, tokenizer.truncation_side, 0

    def __call__(self, *given, **options):
        self.read += sum(map(len, given))
        return self.tokenizer(*given, **options)


def tokenised(kind):
    untrained = getattr(tokenizers, kind)()
    untrained.train_from_iterator([words(300)], vocab_size=300, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=untrained._tokenizer)
    for name, row in ROWS.items():
        tokenizer.truncation_side = "left" if name == "cut on the left" else "right"
        found = portable.tokenise_plainly(counting := Counting(tokenizer), row, LIMIT)
        theirs = tokenizer(*row, truncation=True, max_length=LIMIT)["input_ids"]
        yield {
            "name": name,
            "ours": [found.windows[0]["input_ids"].tolist(), found.is_cut],
            "theirs": [theirs, len(tokenizer(*row)["input_ids"]) > LIMIT],
            "share_read": counting.read / sum(map(len, row)),
        }


def texts_of(folder, row):
    job = Job("", "eager", "", source=folder, task="predict", weights="pretrained")
    return Texts(Checkpoint(job), [row] * 6, 24, None)


def main(home):
    huge = "ba de fo " * 100_000
    cut = texts_of(f"{home}/classifier", [huge])
    found = {"rows": [row for kind in KINDS for row in tokenised(kind)], "lengths": cut.lengths}
    found["recut_words"] = len(cut.recut_row(0)[0].split())
    for name, row in {"qa": ["ba", huge], "nli": [huge[:22_000]] * 2}.items():
        try:
            texts_of(f"{home}/{name}", row)
        except Unsupported as error:
            found[name] = str(error)
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
