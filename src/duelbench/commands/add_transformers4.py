"""``duelbench add-transformers4``"""

import shlex
from argparse import Namespace

from duelbench.errors import BadInput
from duelbench.measure.host import transformers4


def main(options: Namespace) -> int:
    if options.arguments:
        raise BadInput(f"add-transformers4 takes no {options.arguments[0]}. See its --help.")
    try:
        pip_arguments = shlex.split(options.pip_args)
    except ValueError as error:
        raise BadInput(f"--pip-args={options.pip_args}: {error}.") from None
    if transformers4.is_in_own_environment():
        print("This environment has transformers 4 itself, and needs no other.")
    else:
        print(f"transformers 4 is in {transformers4.add(pip_arguments)}.")
    return 0
