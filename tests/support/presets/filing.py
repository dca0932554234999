"""A backend as a user writes one, whose program gives files to keep with its cell."""

import os
from pathlib import Path

from scripted import Call, Scripted

#: Every byte there is, which no decoding or change of line ends would leave as it is.
BINARY = bytes(range(256)) * 4096


class Filing(Scripted):
    """The script's ``name`` and ``size`` add a file, which the mode xla alone gives."""

    can_fork = True

    def prepare(self, ids, new_tokens):
        return CallWithFiles(self.script, ids, self.job)


class CallWithFiles(Call):
    def __init__(self, script, ids, job):
        super().__init__(script, ids)
        self.job = job

    def files(self):
        contents = {
            "trace.bin": BINARY,
            "latest.txt": f"{self.job.mode} batch {self.batch} by {os.getpid()}".encode(),
            f"worker-{os.getpid()}.txt": b"",
        }
        files = {}
        for number, (name, data) in enumerate(contents.items()):
            files[name] = Path(self.job.scratch, f"file-{number}")
            files[name].write_bytes(data)
        if "name" in self.script and self.job.mode == "xla":
            files[self.script["name"]] = path = Path(self.job.scratch, "extra")
            if "size" in self.script:
                path.touch()
                os.truncate(path, self.script["size"])
        return files
